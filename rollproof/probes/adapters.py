"""Random adapters, such that an engine which applies only part of one cannot agree with it.

An adapter cannot rescale a whole tensor, so nothing cancels as it does in `perturbation`. Changes that each show alone
would, by the hundred, wreck the model and amplify its rounding. So the layers take turns, a few in each adapter.
"""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rollproof.engine.interface import Adapter
from rollproof.probes.perturbation import Perturbation
from rollproof.probes.sampling import TEMPERATURE

LAYERS_AT_ONCE = 8
FIRST_NOISE, MOST_NOISE = 0.3, 8.0
"""The size of a layer's change, relative to its weight."""
TRIES, TRIES_THAT_WEAKEN = 10, 3
DAMPING = 0.7
"""A gap grows faster than its change."""
TOKENS = 24
SHOWS = 2 / 3
"""Of the wanted shift. That is still twice the check's limit."""


@dataclass
class _Change:
    a: Tensor
    b: Tensor
    """Scaled to a noise of 1."""
    noise: float = FIRST_NOISE

    def pair(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """As the engine will round them."""
        return self.a.to(dtype).float(), (self.b * self.noise).to(dtype).float()


def perturbed_adapters(
    model: Any, like: Adapter, ids: list[int], wanted_shift: float
) -> Iterator[tuple[Adapter, Perturbation]]:
    """Each has all of `like`'s tensors, and is applied to the plain model until the next is asked for."""
    pairs, generator = like.pairs(), torch.Generator().manual_seed(0)
    names = [list(pairs)[index] for index in torch.randperm(len(pairs), generator=generator)]
    turns = math.ceil(len(names) / LAYERS_AT_ONCE)
    norms = {name: float(model.get_submodule(name).weight.detach().float().norm()) for name in names}
    for turn in range(turns):
        changes = {}
        for name in names[turn::turns]:
            a, b = (torch.randn(each.shape, generator=generator) / each.shape[1] ** 0.5 for each in pairs[name])
            norm = like.scaling * float(((b.T @ b) * (a @ a.T)).sum()) ** 0.5
            changes[name] = _Change(a.to(model.device), (b * norms[name] / norm).to(model.device))
        # Row 0 gets every change, row 1 none, and each further row all but one.
        rows = torch.cat([torch.ones(1, len(changes)), torch.zeros(1, len(changes)), 1 - torch.eye(len(changes))])
        with _applied(model, changes, like.scaling, rows):
            shift, weakest = _calibrate(model, list(changes.values()), ids[-TOKENS - 1 :], wanted_shift)
        tensors = {name: torch.zeros_like(tensor) for name, tensor in like.tensors.items()}
        adapter = Adapter(tensors, like.config)
        places = adapter.pairs()
        for name, change in changes.items():
            for place, value in zip(places[name], change.pair(model.dtype), strict=True):
                place.copy_(value)
        noise = math.hypot(*(each.noise * norms[name] for name, each in changes.items())) / math.hypot(*norms.values())
        with _applied(model, changes, like.scaling, rows[:1]):
            yield adapter, Perturbation(noise, shift, weakest >= SHOWS * wanted_shift)


@torch.no_grad()
def _calibrate(model: Any, changes: list[_Change], ids: list[int], wanted: float) -> tuple[float, float]:
    """Until leaving any one out moves the logprobs about as wanted. Returns the shift of all, and the least of one.

    Too strong a change is weakened, since it adds to the engine's rounding errors.
    """
    rows = torch.tensor([ids] * (len(changes) + 2), device=model.device)
    for tries in range(1, TRIES + 1):
        logits = model(input_ids=rows[:, :-1], use_cache=False).logits
        logprobs = torch.stack([(row.float() / TEMPERATURE).log_softmax(-1) for row in logits])
        # The mean gap that samples from the whole change would show.
        shift, *alone = ((logprobs[1:] - logprobs[0]).abs() * logprobs[0].exp()).sum(-1).mean(-1).tolist()
        weak = [change for change, gap in zip(changes, alone, strict=True) if gap < SHOWS * wanted]
        if tries == TRIES or (tries > TRIES_THAT_WEAKEN and all(change.noise == MOST_NOISE for change in weak)):
            break
        for change, gap in zip(changes, alone, strict=True):
            if tries <= TRIES_THAT_WEAKEN or gap < SHOWS * wanted:
                change.noise = min(MOST_NOISE, change.noise * (wanted / max(gap, wanted / 4)) ** DAMPING)
    return shift, min(alone)


@contextlib.contextmanager
def _applied(model: Any, changes: dict[str, _Change], scaling: float, rows: Tensor) -> Iterator[None]:
    """`rows` is [a batch's rows, changes], and 1 where the row gets the change."""

    def add(change: _Change, gets: Tensor, _layer: Any, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        a, b = change.pair(model.dtype)
        with torch.autocast(output.device.type, enabled=False):
            added = scaling * (inputs[0].float() @ a.T @ b.T)
        # Not by its first dimension: some models flatten rows and tokens into that.
        return (output + (added.reshape(len(gets), -1) * gets[:, None]).view_as(added)).to(output.dtype)

    with contextlib.ExitStack() as hooks:
        for (name, change), gets in zip(changes.items(), rows.to(model.device).T, strict=True):
            hooks.enter_context(model.get_submodule(name).register_forward_hook(functools.partial(add, change, gets)))
        yield
