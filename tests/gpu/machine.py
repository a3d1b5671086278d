"""A stand-in for nvidia-smi, and settings for a machine with GPUs."""

from dataclasses import dataclass
from pathlib import Path

from flows.launch.compose import compose
from rollproof.gpu.needs import Needs
from rollproof.gpu.shape import find_shape


def uuid(index):
    return f"GPU-{index}f3c9a1e-0000-4000-8000-00000000000{index}"


@dataclass
class Machine:
    folder: Path

    def has(self, *free, total=80):
        """A GPU for each figure, in GiB."""
        rows = "".join(
            f"{uuid(index)}, {total * 1024}, {each * 1024}, Card {index}\n" for index, each in enumerate(free)
        )
        self.answers(f"printf '{rows}'")

    def answers(self, script):
        (draft := self.folder / "draft").write_text(f"#!/bin/sh\n{script}\n")
        draft.chmod(0o755)
        draft.replace(self.folder / "nvidia-smi")


def on_gpu(*overrides, flow="smoke"):
    return compose(["hardware=gpu", *overrides], flow)


def needs(*overrides, flow="smoke"):
    settings = on_gpu(*overrides, flow=flow)
    return Needs(settings, find_shape(settings.model), "bfloat16")
