"""One episode of a package's own loop. Nothing runs until the host says where the model is."""

import asyncio
import re
import string
from typing import Any

from envkit import OptionsError, Reply, Score, Session, Task, ToolCall
from verifiers_bridge.fence import Fence
from verifiers_bridge.options import SolutionCall
from verifiers_bridge.source import Rollout, Source

FOLLOW_SECONDS = 1


class Episode(Session):
    def __init__(self, task: Task, source: Source, native: Any, steps: list[str | SolutionCall], fence: Fence) -> None:
        self.prompt, self._fields = task.data["question"], task.data["fields"]
        self._source, self._native, self._steps, self._fence = source, native, steps, fence
        self._rollout = Rollout("", "")
        self._playing: asyncio.Task[Score] | None = None

    def begin_loop(self, url: str, secret: str) -> None:
        self._rollout.url, self._rollout.secret = url, secret
        self._playing = asyncio.create_task(self._source.play(self._native, self._rollout))

    async def follow_loop(self) -> dict[str, Any] | None:
        """How the agent's part ended, or None if it still goes on."""
        assert self._playing
        acted = asyncio.create_task(self._rollout.acted.wait())
        await asyncio.wait([acted, self._playing], timeout=FOLLOW_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        acted.cancel()
        self._fence.raise_breach()
        if self._rollout.acted.is_set():
            return {"turns": self._rollout.turns, "spent": self._rollout.spent}
        if self._playing.done():
            self._playing.result()
        return None

    def halt_loop(self) -> None:
        self._rollout.halted.set()

    async def validate(self) -> bool | None:
        return await self._source.validate(self._native)

    async def score(self) -> Score:
        if self._playing is None:
            raise OptionsError("A verifiers package runs its own harness. Leave out harness=rlm.")
        try:
            return await self._playing
        finally:
            self._fence.raise_breach()

    def solution(self) -> list[ToolCall | Reply] | None:
        try:
            return [
                Reply(step.format_map(self._fields))
                if isinstance(step, str)
                else ToolCall(step.name, {name: self._fill(value) for name, value in step.arguments.items()})
                for step in self._steps
            ] or None
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            fields = ", ".join(self._fields)
            raise OptionsError(f"env.args.solution cannot be filled in ({error!r}). The task has: {fields}.") from None

    async def close(self) -> None:
        if self._playing:
            self._playing.cancel()
            await asyncio.gather(self._playing, return_exceptions=True)

    def _fill(self, value: object) -> object:
        """An argument that is one field and nothing else keeps that field's type."""
        if not isinstance(value, str):
            return value
        if alone := re.fullmatch(r"\{([^{}!:]+)\}", value):
            return string.Formatter().get_field(alone[1], (), self._fields)[0]
        return value.format_map(self._fields)
