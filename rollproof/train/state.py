"""The master weights and Adam's moments in safetensors files: whole tensors, so any number of ranks can read them."""

import itertools
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from rollproof.train.optimiser import MasterAdamW
from rollproof.train.shards import joined, split

FILE_BYTES = 2**30
"""Bounds the host memory that the state passes through."""


def save_state(optimiser: MasterAdamW, trained: Mapping[str, Tensor], folder: Path, writes: bool) -> None:
    """Every rank calls this, and one `writes`."""
    for file, names in _files(trained, folder).items():
        tensors = {}
        for name in names:
            for kind, part in optimiser.state_of(trained[name]).items():
                tensor = joined(part, trained[name]) if part.ndim else part
                if writes:
                    tensors[f"{name}/{kind}"] = tensor.cpu().contiguous()
        if writes:
            folder.mkdir(exist_ok=True)
            save_file(tensors, file)


def load_state(optimiser: MasterAdamW, trained: Mapping[str, Tensor], folder: Path, reads: bool) -> None:
    """Every rank calls this, and one `reads`: other nodes need not see the folder."""
    for file, names in _files(trained, folder).items():
        tensors = load_file(file) if reads else {}
        for name in names:
            parameter = trained[name]
            steps = [float(tensors.get(f"{name}/step", 0))]
            if torch.distributed.is_initialized():
                torch.distributed.broadcast_object_list(steps, 0)
            state = {
                kind: split(tensors[f"{name}/{kind}"] if reads else torch.empty(parameter.shape), parameter)
                for kind in (["master", "exp_avg", "exp_avg_sq"] if steps[0] else ["master"])
            }
            counter = {"step": torch.tensor(steps[0], device=parameter.device)} if steps[0] else {}
            optimiser.restore(parameter, state | counter)


def _files(trained: Mapping[str, Tensor], folder: Path) -> dict[Path, list[str]]:
    files: dict[Path, list[str]] = {}
    sizes = itertools.accumulate(3 * 4 * parameter.numel() for parameter in trained.values())
    for name, so_far in zip(trained, sizes, strict=True):
        files.setdefault(folder / f"state-{so_far // FILE_BYTES:05}.safetensors", []).append(name)
    return files
