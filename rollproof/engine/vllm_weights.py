"""Handing a state dict or an adapter to vLLM through files."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from rollproof.engine.interface import Adapter
from rollproof.errors import RunError

TENSORS_PER_FILE = 32
"""Bounds the host memory that weights from a GPU pass through."""


def write_weights(weights: Mapping[str, Tensor], folder: Path) -> None:
    """Unlike a saved checkpoint, this holds a tied output head under its own name too.

    vLLM's CPU backend computes with a packed copy of the head, and renews it only when it loads that name.
    """
    names = list(weights)
    with _writing(folder):
        for start in range(0, len(names), TENSORS_PER_FILE):
            shard = {name: weights[name] for name in names[start : start + TENSORS_PER_FILE]}
            _save(shard, folder / f"model-{start:05}.safetensors")


def write_adapter(adapter: Adapter, folder: Path) -> None:
    with _writing(folder):
        _save(adapter.tensors, folder / "adapter_model.safetensors")
        (folder / "adapter_config.json").write_text(json.dumps(dict(adapter.config)))


def _save(tensors: Mapping[str, Tensor], file: Path) -> None:
    # Copies, since safetensors refuses tensors that share storage.
    save_file({name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}, file)
    file.chmod(file.parent.stat().st_mode & 0o666)  # follow the umask: an attached server may be another user's


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True)
        yield
    except (OSError, SafetensorError) as error:
        raise RunError(f"could not write the weights for vLLM to {folder}: {error}") from error
