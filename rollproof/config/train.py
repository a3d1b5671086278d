"""What is trained, and on what."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rollproof.config.section import Section
from rollproof.episode import Cause


class HardwareSettings(Section):
    name: str = "cpu"
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the trainer and the embedded engine run."""


class WarmupSettings(Section):
    steps: NonNegativeInt = 0
    """Supervised steps on the environment's reference solutions, before the first eval."""
    tasks_per_step: PositiveInt = 4
    lr: PositiveFloat = 1e-4


class TrainSettings(Section):
    steps: NonNegativeInt = 5
    """0 samples one batch and checks it, without an update."""
    lr: NonNegativeFloat = 1e-5
    tasks_per_step: PositiveInt = 4
    group_size: Annotated[int, Field(ge=2)] = 8
    """Episodes for each task. Each is compared with the others' mean, so it takes at least two."""
    clip: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """A token stops pulling once its importance ratio is this far from 1."""
    max_grad_norm: PositiveFloat = 1.0
    micro_batch_tokens: PositiveInt = 4096
    """Distinct tokens in one forward pass. A longer sequence gets a pass of its own, and is never cut."""
    lora_rank: PositiveInt | None = None
    """Train a LoRA adapter of this rank on the linear layers. null fine-tunes the layers themselves."""
    embeddings: bool = False
    """Without LoRA, also train the embeddings and the output head."""
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    attention: Literal["segments", "flex", "dense"] = "segments"
    """How a tree's tokens attend: SDPA on blocks, FlexAttention (CUDA only), or SDPA with a tokens x tokens mask."""
    ranks: PositiveInt = 1
    """The trainer's processes on each node, one for each GPU. More than one in all shards the model with FSDP2."""
    nodes: PositiveInt = 1
    """The run's own machine is the first. It prints the command that each other one joins with."""
    rendezvous: Annotated[str, Field(pattern=r"^[\w.-]+:\d{1,5}$")] | None = None
    """With several nodes, the `host:port` of the run's machine at which the others join."""
    checkpoint_seconds: PositiveFloat = 300
    """Save a checkpoint once the updates since the last one took this long. A resume computes those again."""
    checkpoint_steps: PositiveInt | None = None
    """Also save one every so many steps."""
    checkpoints_kept: NonNegativeInt = 2
    """Older ones are deleted. 0 saves none, not even of the last weights."""
    truncation_penalty: Annotated[float, Field(le=1)] | None = None
    """In [0, 1], scales a truncated episode's positive reward. Below 0, replaces the reward. null leaves it."""
    penalised_causes: list[Cause] = ["generation", "context"]
    """The causes that the penalty covers. A lost game often ends by `turns`, so that is left out."""

    @property
    def sharded(self) -> bool:
        return self.ranks * self.nodes > 1

    @model_validator(mode="after")
    def _trains_one_way(self) -> Self:
        if self.embeddings and self.lora_rank:
            raise ValueError("train.embeddings=true needs train.lora_rank=null")
        if (self.nodes > 1) != bool(self.rendezvous):
            raise ValueError("train.nodes above 1 and train.rendezvous=HOST:PORT go together")
        return self
