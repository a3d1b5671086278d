"""A scripted episode, with everything that the environment was asked and answered in it."""

from dataclasses import dataclass, field
from typing import Any

from rollproof.checks.finding import Place
from rollproof.envhost.client import Task
from rollproof.episode import EvalEpisode, ToolCall
from rollproof.harness.agent import as_text

Step = ToolCall | str


@dataclass(frozen=True)
class Exchange:
    method: str
    arguments: dict[str, Any]
    answer: Any = None
    raised: bool = False


@dataclass
class Take:
    agent: str
    task: Task
    episode: EvalEpisode
    exchanges: list[Exchange] = field(default_factory=list)
    solution: list[Step] | None = None

    @property
    def place(self) -> Place:
        return Place(self.episode.episode_id)

    @property
    def raised_in(self) -> str | None:
        return next((exchange.method for exchange in self.exchanges if exchange.raised), None)

    def answers(self, method: str) -> list[Any]:
        return [exchange.answer for exchange in self.exchanges if exchange.method == method and not exchange.raised]

    @property
    def opening(self) -> dict[str, Any]:
        """The instructions, prompt and tools. All are empty if the session did not start."""
        return next(iter(self.answers("start")), {"instructions": "", "prompt": "", "tools": []})

    @property
    def actions(self) -> list[Step]:
        """What reached the environment."""
        return [
            ToolCall(**exchange.arguments) if exchange.method == "use" else exchange.arguments["reply"]
            for exchange in self.exchanges
            if exchange.method in ("use", "respond")
        ]

    @property
    def observations(self) -> list[str]:
        """The tools' results and the user's messages after the prompt, unclipped."""
        return [
            as_text(exchange.answer["value"] if exchange.method == "use" else exchange.answer)
            for exchange in self.exchanges
            if exchange.method in ("use", "respond") and exchange.answer is not None
        ]
