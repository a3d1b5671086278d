"""The model's renderer, from its tokenizer alone: no weights are downloaded, and torch is not imported."""

from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import PreTrainedTokenizerFast  # AutoTokenizer would import torch

from rollproof.config import ModelSettings
from rollproof.paths import expand
from rollproof.rollout.renderer import Renderer

_FILES = ["tokenizer*.json", "special_tokens_map.json", "chat_template.jinja"]


def tokenizer_renderer(model: ModelSettings) -> Renderer | None:
    """None if the tokenizer cannot be had. Only the token budgets need it, and their finding then says so."""
    folder = expand(model.name)
    if not folder.is_dir():
        try:
            folder = Path(snapshot_download(model.name, revision=model.revision, allow_patterns=_FILES))
        except OSError:
            return None
    if not (folder / "tokenizer.json").is_file():
        return None
    return Renderer(PreTrainedTokenizerFast.from_pretrained(folder), [], model.template_args)
