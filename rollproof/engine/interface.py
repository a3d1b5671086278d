"""What every engine does. Sampling is from the full distribution at a temperature, and nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from rollproof.episode import Finish

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Request:
    prompt_ids: list[int]
    """Used as they are: the engine adds no BOS."""
    max_tokens: int
    temperature: float
    """0 is greedy."""
    seed: int
    stop_ids: frozenset[int]
    """The only ids that end a reply."""
    stop_strings: tuple[str, ...] = ()
    episode_id: str = ""
    """An episode's calls go to one replica, which has their prefix cached."""
    experts_from: int | None = None
    """The first position whose routed experts are wanted, of an engine that is set to record them."""


@dataclass(frozen=True)
class SampledTokens:
    ids: list[int]
    """Every sampled id, with the stop id or the tokens of the stop string."""
    logprobs: list[float]
    """Of the distribution that was sampled, so after temperature."""
    finish: Finish
    prompt_ids: list[int] | None = None
    """The prompt as the engine read it. None from a stand-in that reads none."""
    routed_experts: str | None = None
    """As in `Tokens`."""


@dataclass(frozen=True)
class SampledText:
    text: str
    """With a stop string and any special tokens, but without the stop id."""
    token_count: int
    finish: Finish


@dataclass(frozen=True, eq=False)
class Adapter:
    """LoRA, as peft saves it."""

    tensors: "Mapping[str, Tensor]"
    config: Mapping[str, Any]

    @property
    def scaling(self) -> float:
        return float(self.config["lora_alpha"] / self.config["r"])

    def pairs(self) -> "dict[str, tuple[Tensor, Tensor]]":
        """A and B, by the name of their layer in the plain model."""
        layers = [name.removesuffix(".lora_A.weight") for name in self.tensors if name.endswith(".lora_A.weight")]
        return {
            layer.removeprefix("base_model.model."): (
                self.tensors[f"{layer}.lora_A.weight"],
                self.tensors[f"{layer}.lora_B.weight"],
            )
            for layer in layers
        }


class PromptTooLongError(Exception):
    """The engine's own window has no room for this prompt."""


class Engine(Protocol):
    """A request that fails raises `EpisodeError`. An engine that is gone raises `RunError`."""

    async def sample(self, request: Request) -> SampledTokens:
        """Train mode."""

    async def complete(self, request: Request) -> SampledText:
        """Eval mode: no ids or logprobs are asked for."""

    async def load_weights(self, weights: "Mapping[str, Tensor]") -> None:
        """Serve this whole state dict from now on, with nothing cached from before. No request is in flight."""

    async def close(self) -> None: ...


@runtime_checkable
class Servers(Engine, Protocol):
    """An engine of one or more servers. Each load reaches them all."""

    serves_adapters: bool

    async def load_adapter(self, adapter: Adapter) -> None:
        """As `load_weights`, on top of the checkpoint."""

    def replicas(self) -> Sequence[Engine]:
        """Each alone, to sample from."""
