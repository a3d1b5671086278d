"""What a harness is given for one episode. It deals in messages, never in ids or truncation flags."""

from dataclasses import dataclass
from typing import Any, Protocol

from rollproof.envhost.client import Session, ToolResult
from rollproof.episode import ToolCall
from rollproof.rollout.budget import Budget
from rollproof.rollout.recorder import Recorder


@dataclass(frozen=True)
class Play:
    session: Session
    recorder: Recorder
    counts: dict[str, float]
    """The harness's own metrics."""
    _budget: Budget

    async def use(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        self._budget.take_tool_call()
        result = await self.session.use(name, arguments)
        self.counts["tool_calls"] += 1
        self.counts["tool_errors"] += result.failed
        return result


class Harness(Protocol):
    @property
    def counters(self) -> tuple[str, ...]:
        """The metrics that it counts in `Play.counts`."""

    async def run(self, play: Play) -> None: ...

    def write(self, call: ToolCall) -> str:
        """The reply with which a model would make this call of an environment's tool."""
