"""From the trainer to the engine."""

from collections.abc import Mapping

from torch import Tensor

from rollproof.engine.interface import Adapter
from rollproof.models import on_torch_thread
from rollproof.rollout.policy import Policy
from rollproof.train.trainer import Trainer

Weights = Mapping[str, Tensor] | Adapter


async def hand_over(trainer: Trainer, policy: Policy, version: int) -> Weights:
    """Returns what is now served."""
    weights: Weights = await adapter_for(trainer, policy) or await on_torch_thread(trainer.weights)
    await policy.sync(weights, version)
    return weights


async def adapter_for(trainer: Trainer, policy: Policy) -> Adapter | None:
    """None if the engine is sent whole weights."""
    if not policy.serves_adapters or not (tensors := await on_torch_thread(trainer.adapter)):
        return None
    return Adapter(tensors, await on_torch_thread(trainer.adapter_config))
