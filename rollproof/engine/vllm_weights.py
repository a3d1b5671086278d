"""Handing a state dict to vLLM through files."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from rollproof.errors import RunError

TENSORS_PER_FILE = 32
"""Bounds the host memory that weights from a GPU pass through."""


def write_weights(weights: Mapping[str, Tensor], folder: Path) -> None:
    """Unlike a saved checkpoint, this holds a tied output head under its own name too.

    vLLM's CPU backend computes with a packed copy of the head, and renews it only when it loads that name.
    """
    names = list(weights)
    try:
        folder.mkdir(parents=True)
        for start in range(0, len(names), TENSORS_PER_FILE):
            file = folder / f"model-{start:05}.safetensors"
            shard = names[start : start + TENSORS_PER_FILE]
            # Copies, since safetensors refuses tensors that share storage.
            save_file({name: weights[name].detach().to("cpu", copy=True).contiguous() for name in shard}, file)
            file.chmod(folder.stat().st_mode & 0o666)  # follow the umask: an attached server may be another user's
    except (OSError, SafetensorError) as error:
        raise RunError(f"could not write the weights for vLLM to {folder}: {error}") from error
