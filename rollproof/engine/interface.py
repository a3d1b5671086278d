"""What every engine does. Sampling is from the full distribution at a temperature, and nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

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


@dataclass(frozen=True)
class SampledTokens:
    ids: list[int]
    """Every sampled id, with the stop id or the tokens of the stop string."""
    logprobs: list[float]
    """Of the distribution that was sampled, so after temperature."""
    finish: Finish
    prompt_ids: list[int] | None = None
    """The prompt as the engine read it. None from a stand-in that reads none."""


@dataclass(frozen=True)
class SampledText:
    text: str
    """With a stop string and any special tokens, but without the stop id."""
    token_count: int
    finish: Finish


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
