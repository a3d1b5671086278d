"""Stands in for an engine, to play an environment's reference solution through a harness."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rollproof.engine.interface import Request, SampledText, SampledTokens
from rollproof.episode import Episode, ToolCall
from rollproof.harness.rlm_prompts import SUMMARISE
from rollproof.rollout.play import Harness
from rollproof.rollout.renderer import Renderer

_SUMMARY = "I am part of the way through the task."


def replies_for(steps: Iterable[ToolCall | str], harness: Harness, episode: Episode) -> Iterator[str]:
    """Each step as the harness wants it written, then empty replies. A request for a summary uses up no step."""
    remaining = iter(steps)
    while True:
        step = _SUMMARY if episode.messages[-1].message.content == SUMMARISE else next(remaining, "")
        yield step if isinstance(step, str) else harness.write(step)


class ReferenceEngine:
    """Writes the given replies in turn. The budgets hold for it as for a model."""

    def __init__(self, replies: Iterator[str], renderer: Renderer) -> None:
        self._replies, self._renderer = replies, renderer

    async def sample(self, request: Request) -> SampledTokens:
        text = next(self._replies)
        whole = [*self._renderer.encode(self._renderer.defuse(text)), self._renderer.end_of_turn]
        ids = whole[: request.max_tokens]
        return SampledTokens(ids, [0.0] * len(ids), "stop" if ids == whole else "length")

    async def complete(self, request: Request) -> SampledText:
        sampled = await self.sample(request)
        text = self._renderer.decode(sampled.ids[:-1] if sampled.finish == "stop" else sampled.ids)
        return SampledText(text, len(sampled.ids), sampled.finish)

    async def load_weights(self, weights: Mapping[str, Any]) -> None:
        """It has none."""

    async def close(self) -> None:
        """It holds nothing."""
