"""From `model.name` to a checkpoint on disk, and to its renderer."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from transformers import AutoConfig, AutoTokenizer

from rollproof.config import Settings
from rollproof.errors import ConfigError, RunError
from rollproof.models import Checkpoint
from rollproof.paths import expand
from rollproof.rollout.renderer import Renderer

_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]


def fetch_checkpoint(settings: Settings) -> Checkpoint:
    model, device = settings.model, settings.hardware.device
    if device == "cuda" and not torch.cuda.is_available():
        raise ConfigError(f"hardware={settings.hardware.name} needs CUDA, but torch finds no GPU. Use hardware=cpu.")
    folder, revision = expand(model.name), None
    if not folder.is_dir():
        folder = _download(model.name, model.revision)
        revision = folder.name
    if not any(folder.glob("*.safetensors")):
        raise ConfigError(f"model.name={model.name} has no weights in the safetensors format.")
    window = getattr(_read(AutoConfig, folder, model.name), "max_position_embeddings", None)
    if window and window < settings.limits.context_tokens:
        raise ConfigError(
            f"limits.context_tokens={settings.limits.context_tokens} is over the model's own limit of {window}."
        )
    dtype = model.dtype if model.dtype != "auto" else "bfloat16" if computes_in_bf16(device) else "float32"
    return Checkpoint(folder.resolve(), dtype, device, revision)


def load_renderer(checkpoint: Checkpoint, settings: Settings) -> Renderer:
    # Of the checkpoint's generation config, only the ids that end a reply are used.
    file = checkpoint.folder / "generation_config.json"
    eos = json.loads(file.read_bytes()).get("eos_token_id") if file.exists() else None
    tokenizer = _read(AutoTokenizer, checkpoint.folder, settings.model.name)
    return Renderer(tokenizer, [eos] if isinstance(eos, int) else eos or [], settings.model.template_args)


def weights_hash(folder: Path) -> str:
    total = hashlib.sha256()
    for file in sorted(folder.glob("*.safetensors")):
        with file.open("rb") as weights:
            total.update(hashlib.file_digest(weights, "sha256").digest())
    return total.hexdigest()


def _read(reader: Any, folder: Path, name: str) -> Any:
    try:
        return reader.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ConfigError(f"model.name={name} cannot be read by transformers: {error}") from error


def _download(name: str, revision: str | None) -> Path:
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except (HFValidationError, HfHubHTTPError, LocalEntryNotFoundError) as error:
        answer = error.__cause__ if isinstance(error, LocalEntryNotFoundError) else error
        refused = isinstance(answer, HfHubHTTPError) and answer.response.status_code in (401, 403, 404)
        if refused or isinstance(error, HFValidationError):
            at = f" at model.revision={revision}" if revision else ""
            raise ConfigError(
                f"model.name={name} is neither a folder nor a hub model that you can read{at}."
            ) from error
        raise RunError(f"model.name={name} could not be downloaded: {error}") from error


def computes_in_bf16(device: str) -> bool:
    """Where it is only emulated, bf16 is many times slower than fp32."""
    if device == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
