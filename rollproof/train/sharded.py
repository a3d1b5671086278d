"""The trainer under FSDP2. Every rank gets the same calls and episodes, and computes its share of the rows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard

from rollproof.episode import Tokens
from rollproof.models import keep_residuals_in_fp32
from rollproof.train.lora import merged_weights
from rollproof.train.packing import Reply, Row, deal
from rollproof.train.trainer import Losses, Trainer


class ShardedTrainer(Trainer):
    def __init__(self, model: Any, device: str, **options: Any) -> None:
        """The model is on the CPU, and goes to the `device` a layer at a time."""
        self.rank, self.ranks, self._device = distributed.get_rank(), distributed.get_world_size(), device
        self._dtypes = {name: value.dtype for name, value in model.state_dict().items()}
        super().__init__(model, **options)

    def weights(self, device: str | None = None) -> dict[str, Tensor]:
        """On the first rank's CPU. The others only help to gather them."""
        merged = merged_weights(self.model)
        return {name: value.to(self._dtypes[name]).cpu() for name, value in merged if self.rank == 0}

    def _place(self) -> None:
        model, mesh = self.model, init_device_mesh(self._device, (self.ranks,))
        keep_residuals_in_fp32(model, self._device)
        policy = MixedPrecisionPolicy(model.dtype, torch.float32, cast_forward_inputs=False)
        layers = [module for module in model.modules() if type(module).__name__ in model._no_split_modules]
        self._root = _Root(model)
        for module in [*reversed(layers), self._root]:
            for parameter in module.parameters():
                if parameter.requires_grad and parameter.dtype != torch.float32:  # the shards are the master weights
                    parameter.data = parameter.data.float()
            fully_shard(module, mesh=mesh, mp_policy=policy)

    def _with_model[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        result: Result = self._root(lambda: function(self.model, *arguments))
        if not torch.is_grad_enabled():  # the root stays gathered until a backward pass, and would miss the next step
            assert isinstance(self._root, FSDPModule)
            self._root.reshard()
        return result

    def _pass(self, rows: list[Row], temperature: float, losses: Losses | None = None) -> float:
        # Ranks gather each layer together, so one that has no row left must still make a pass.
        idle = Row([0], [0], [1], [Reply(Tokens(0, [0], [0], [0.0]), 0.0, 1)], [0])

        def scaled(row: Row, logprobs: Tensor) -> Tensor:
            assert losses
            return logprobs * 0 if row is idle else losses(row, logprobs) * self.ranks  # FSDP2 takes the ranks' mean

        hands = deal(rows, self.ranks)
        mine = hands[self.rank]
        total = super()._pass(mine + [idle] * (len(hands[0]) - len(mine)), temperature, scaled if losses else None)
        reports: list[Any] = [None] * self.ranks
        distributed.all_gather_object(reports, (total, [row.recorded for row in mine]))
        for hand, (_, recorded) in zip(hands, reports, strict=True):
            for row, logprobs in zip(hand, recorded, strict=True):
                row.record(logprobs)
        return float(sum(total for total, _ in reports) / self.ranks)


class _Root(torch.nn.Module):
    """The embeddings and the output head are whole only inside the `forward` of the sharded root."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward[Result](self, work: Callable[[], Result]) -> Result:
        return work()
