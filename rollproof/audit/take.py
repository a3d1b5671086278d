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
        method = next((exchange.method for exchange in self.exchanges if exchange.raised), None)
        if method != "follow":
            return method
        return "start" if not self.actions else "respond" if isinstance(self.actions[-1], str) else "use"

    @property
    def own_loop(self) -> bool:
        """The environment called the model itself, so only the messages show what it said and heard."""
        return any(answer["own_loop"] for answer in self.answers("start"))

    def answers(self, method: str) -> list[Any]:
        return [exchange.answer for exchange in self.exchanges if exchange.method == method and not exchange.raised]

    @property
    def opening(self) -> dict[str, Any]:
        """The instructions, prompt and tools. All are empty if the session did not start."""
        if self.own_loop:
            shown = [node.message for node in self.episode.messages[: self._first_reply]]
            system, user = ([each.content for each in shown if each.role == role] for role in ("system", "user"))
            return {"instructions": "\n\n".join(system), "prompt": "\n\n".join(user), "tools": self.episode.tools}
        return next(iter(self.answers("start")), {"instructions": "", "prompt": "", "tools": []})

    @property
    def actions(self) -> list[Step]:
        """What reached the environment."""
        if self.own_loop:
            replies = (self.episode.messages[call.message].message for call in self.episode.calls)
            sound = ((reply, [call for call in reply.tool_calls if not call.problem]) for reply in replies)
            return [calls[0] if calls else reply.content for reply, calls in sound]
        return [
            ToolCall(**exchange.arguments) if exchange.method == "use" else exchange.arguments["reply"]
            for exchange in self.exchanges
            if exchange.method in ("use", "respond")
        ]

    @property
    def observations(self) -> list[str]:
        """The tools' results and the user's messages after the prompt, unclipped."""
        if self.own_loop:
            later = (node.message for node in self.episode.messages[self._first_reply :])
            return [message.content for message in later if message.role in ("tool", "user")]
        return [
            as_text(exchange.answer["value"] if exchange.method == "use" else exchange.answer)
            for exchange in self.exchanges
            if exchange.method in ("use", "respond") and exchange.answer is not None
        ]

    @property
    def _first_reply(self) -> int:
        return self.episode.calls[0].message if self.episode.calls else len(self.episode.messages)
