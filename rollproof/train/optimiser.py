"""AdamW on fp32 master weights. In bf16, a small step on a weight would round away to nothing."""

import contextlib
import functools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from rollproof.models import sample_of


class MasterAdamW:
    def __init__(self, parameters: Iterable[Tensor], max_grad_norm: float) -> None:
        # A parameter that is already fp32 shares its memory with its master.
        self.masters = {parameter: parameter.detach().float() for parameter in parameters if parameter.requires_grad}
        self._max_grad_norm = max_grad_norm
        self._adam = torch.optim.AdamW(self.masters.values(), betas=(0.9, 0.99), weight_decay=0, fused=True)
        for parameter, master in self.masters.items():
            # Not a method: Python cannot collect a cycle through a hook, and a multirun would keep every optimiser.
            parameter.register_post_accumulate_grad_hook(functools.partial(_accumulate, master))

    def step(self, lr: float) -> tuple[float, float | None]:
        """Return the gradient's norm before clipping, and the share of weights with a gradient that moved.

        If the norm is not finite, nothing changes.
        """
        norm, moved = torch.nn.utils.clip_grad_norm_(self.masters.values(), self._max_grad_norm), None
        gradients = {master: master.grad for master in self.masters.values() if master.grad is not None}
        if norm.isfinite() and gradients:
            before, pushed = sample_of(gradients), sample_of(gradients.values()).abs() > self._adam.defaults["eps"]
            self._adam.param_groups[0]["lr"] = lr
            self._adam.step()
            for parameter, master in self.masters.items():
                parameter.detach().copy_(master)
            if pushed.any():
                moved = float((sample_of(gradients) != before)[pushed].float().mean())
        self._adam.zero_grad()
        return float(norm), moved

    @contextlib.contextmanager
    def magnified(self, factor: float) -> Iterator[None]:
        """The model as if the last step had been this many times as long."""
        group, kept = self._adam.param_groups[0], {}
        for parameter, master in self.masters.items():
            if factor != 1 and (state := self._adam.state.get(master)):
                mean, square = (
                    state[name] / (1 - beta ** float(state["step"]))
                    for name, beta in zip(("exp_avg", "exp_avg_sq"), group["betas"], strict=True)
                )
                longer = master - (factor - 1) * group["lr"] * mean / (square.sqrt() + group["eps"])
                kept[parameter], parameter.data = parameter.data, longer.to(parameter.dtype)
        try:
            yield
        finally:
            for parameter, data in kept.items():
                parameter.data = data

    def forget_moments(self) -> None:
        self._adam.state.clear()


def _accumulate(master: Tensor, parameter: Tensor) -> None:
    """Sum micro-batches in fp32, and free each bf16 gradient at once."""
    gradient, parameter.grad = parameter.grad, None
    assert gradient is not None
    master.grad = gradient.float() if master.grad is None else master.grad.add_(gradient)
