"""Changes a model so that an engine which loads only part of it, or keeps an old cache, cannot agree with it.

Noise alone would hide one skipped tensor among hundreds. So first each tensor is rescaled or negated in a way that
cancels out in the whole model and only there. Then a little noise makes the whole differ too.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rollproof.probes.sampling import TEMPERATURE
from rollproof.probes.scoring import plain_logprobs

SCALE = 4.0
"""A power of two, so that it is exact in any float format and can be undone."""
NOISES = (0.04, 0.12, 0.36)
CANCELLED_SHIFT = 1.0


@dataclass(frozen=True)
class Perturbation:
    noise: float
    shift: float
    each_tensor: bool


@torch.no_grad()
def perturb(model: Any, ids: list[int], wanted_shift: float) -> Perturbation:
    """In place. The shift is the mean change in the logprobs of `ids`."""

    def logprobs() -> Tensor:
        return plain_logprobs(model, ids, len(ids) - 1, TEMPERATURE)

    original = logprobs()
    _rescale(model, 1)
    rescaled = logprobs()
    each_tensor = bool((rescaled - original).abs().mean() < CANCELLED_SHIFT)
    if not each_tensor:  # in this architecture it does not cancel, and such a broken model would amplify rounding
        _rescale(model, -1)
    generator = torch.Generator().manual_seed(0)
    for noise in NOISES:
        for parameter in model.parameters():
            factors = 1 + noise * torch.randn(parameter.shape[-1:], generator=generator)
            parameter.mul_(factors.to(parameter.device, parameter.dtype))
        changed = logprobs()
        shift = min(float((changed - before).abs().mean()) for before in (original, rescaled))
        if shift >= wanted_shift:
            break
    return Perturbation(noise, shift, each_tensor)


def _rescale(model: Any, power: int) -> None:
    """Matrices grow and norms shrink: each block then sees what it did, and only the residual stream is larger.

    Queries and keys change sign together, as do values and their output. That spoils any keys and values left in a
    cache, and shows a skipped projection even where a norm follows it and would cancel a scale.
    """
    for name, parameter in model.named_parameters():
        layer, kind = f".{name}".split(".")[-2:]
        writes_residual = layer in ("o_proj", "down_proj")
        if kind == "bias":
            factor = SCALE if writes_residual else 1.0
        else:
            factor = SCALE if parameter.ndim > 1 or layer == "k_norm" else 1 / SCALE
        negated = layer in ("q_proj", "k_proj", "v_proj", "qkv_proj") or (layer, kind) == ("o_proj", "weight")
        parameter.mul_((-factor if negated else factor) ** power)
