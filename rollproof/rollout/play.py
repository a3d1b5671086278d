"""What a harness is given for one episode. It deals in messages, never in ids or truncation flags."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

from rollproof.envhost.client import Session, ToolResult
from rollproof.episode import Cause, Message, ToolCall
from rollproof.rollout.budget import Budget
from rollproof.rollout.channel import Tools
from rollproof.rollout.recorder import Reply


class Caller(Protocol):
    """The recorder, or a replay's stand-in for it."""

    seed: str

    def note(self, messages: Sequence[Message], agent: str) -> list[int]: ...

    def prompt_tokens(self, messages: Sequence[Message], tools: Tools, agent: str) -> int: ...

    async def call(self, messages: Sequence[Message], tools: Tools, agent: str) -> Reply: ...


@dataclass(frozen=True)
class Play:
    session: Session
    recorder: Caller
    counts: dict[str, float]
    """The harness's own metrics."""
    _budget: Budget

    async def use(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        self._budget.take_tool_call()
        result = await self.session.use(name, arguments)
        self.counts["tool_calls"] += 1
        self.counts["tool_errors"] += result.failed
        return result

    def count_tool_call(self) -> None:
        """For a call that the environment's own loop is about to run."""
        self._budget.take_tool_call()
        self.counts["tool_calls"] += 1

    def exhaust(self, cause: Cause) -> NoReturn:
        """For a budget that the environment's own loop keeps."""
        self._budget.exhaust(cause)


class Harness(Protocol):
    @property
    def counters(self) -> tuple[str, ...]:
        """The metrics that it counts in `Play.counts`."""

    async def run(self, play: Play) -> None: ...

    def write(self, call: ToolCall) -> str:
        """The reply with which a model would make this call of an environment's tool."""
