"""The model's renderer, if its tokenizer is already on disk. Nothing is downloaded, and torch is not imported."""

from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from transformers import PreTrainedTokenizerFast  # AutoTokenizer would import torch

from rollproof.config import ModelSettings
from rollproof.errors import ConfigError
from rollproof.rollout.renderer import Renderer


def local_renderer(model: ModelSettings) -> Renderer | None:
    folder = Path(model.name).expanduser()
    if not folder.is_dir():
        try:
            cached = try_to_load_from_cache(model.name, "tokenizer.json", revision=model.revision)
        except HFValidationError:
            raise ConfigError(f"model.name={model.name} is neither a folder nor a hub model's name.") from None
        if not isinstance(cached, str):
            return None
        folder = Path(cached).parent
    if not (folder / "tokenizer.json").is_file():
        return None
    return Renderer(PreTrainedTokenizerFast.from_pretrained(folder), [], model.template_args)
