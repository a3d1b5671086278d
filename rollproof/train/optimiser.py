"""AdamW on fp32 master weights. In bf16, a small step on a weight would round away to nothing."""

import contextlib
import functools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from rollproof.models import sample_of
from rollproof.train.shards import local, summed

_MOMENTS = ("exp_avg", "exp_avg_sq")


class MasterAdamW:
    """Under FSDP2, masters, gradients and moments are this rank's parts, as plain tensors."""

    def __init__(self, parameters: Iterable[Tensor], max_grad_norm: float) -> None:
        # A parameter that is already fp32 shares its memory with its master.
        self.masters = {parameter: local(parameter).float() for parameter in parameters if parameter.requires_grad}
        self._max_grad_norm = max_grad_norm
        self._adam = torch.optim.AdamW(self.masters.values(), betas=(0.9, 0.99), weight_decay=0, fused=True)
        for parameter, master in self.masters.items():
            # Not a method: Python cannot collect a cycle through a hook, and a multirun would keep every optimiser.
            parameter.register_post_accumulate_grad_hook(functools.partial(_accumulate, master))

    def step(self, lr: float) -> tuple[float, float | None]:
        """Return the gradient's norm before clipping, and the share of weights with a gradient that moved.

        If the norm is not finite, nothing changes.
        """
        gradients = {master: master.grad for master in self.masters.values() if master.grad is not None}
        like, moved = next(iter(self.masters)), None
        norm = summed(torch.nn.utils.get_total_norm(gradients.values()).double().square(), like).sqrt().float()
        if norm.isfinite() and gradients:
            torch.nn.utils.clip_grads_with_norm_(gradients, self._max_grad_norm, norm)
            before, pushed = sample_of(gradients), sample_of(gradients.values()).abs() > self._adam.defaults["eps"]
            self._adam.param_groups[0]["lr"] = lr
            self._adam.step()
            for parameter, master in self.masters.items():
                local(parameter).copy_(master)
            counts = torch.stack([(sample_of(gradients) != before)[pushed].sum(), pushed.sum()])
            changed, asked = summed(counts, like).tolist()
            moved = changed / asked if asked else None
        self._adam.zero_grad()
        return float(norm), moved

    @contextlib.contextmanager
    def magnified(self, factor: float) -> Iterator[None]:
        """The model as if the last step had been this many times as long."""
        group, kept = self._adam.param_groups[0], {}
        try:
            for parameter, master in self.masters.items():
                if factor != 1 and (state := self._adam.state.get(master)):
                    mean, square = (
                        state[name] / (1 - beta ** float(state["step"]))
                        for name, beta in zip(_MOMENTS, group["betas"], strict=True)
                    )
                    kept[parameter] = local(parameter).to("cpu", copy=True)
                    local(parameter).copy_(master - (factor - 1) * group["lr"] * mean / (square.sqrt() + group["eps"]))
            yield
        finally:
            for parameter, data in kept.items():
                local(parameter).copy_(data)

    def forget_moments(self) -> None:
        self._adam.state.clear()

    def state_of(self, parameter: Tensor) -> dict[str, Tensor]:
        """`master`, and after a step the moments and `step`."""
        master = self.masters[parameter]
        return {"master": master, **self._adam.state.get(master, {})}

    def restore(self, parameter: Tensor, state: dict[str, Tensor]) -> None:
        master = self.masters[parameter]
        local(parameter).copy_(master.copy_(state["master"]))
        self._adam.state[master] = {name: value for name, value in state.items() if name != "master"}


def _accumulate(master: Tensor, parameter: Tensor) -> None:
    """Sum micro-batches in fp32, and free each bf16 gradient at once."""
    assert parameter.grad is not None
    gradient, parameter.grad = local(parameter.grad), None
    master.grad = gradient.float() if master.grad is None else master.grad.add_(gradient)
