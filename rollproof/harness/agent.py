"""The conversation loop that both harnesses share."""

import json
from abc import ABC, abstractmethod
from typing import Any

from rollproof.config import HarnessSettings
from rollproof.episode import Message, ToolCall
from rollproof.rollout.play import Play
from rollproof.rollout.recorder import Reply
from rollproof.rollout.tool_calls import CUT_OFF

COUNTERS = ("parse_errors", "clipped_observations")
_CONTINUE = "Your reply was cut off. Continue, more briefly."


class Agent(ABC):
    def __init__(
        self, play: Play, settings: HarnessSettings, name: str, system: str, tools: list[dict[str, Any]]
    ) -> None:
        self.play, self.settings, self.name, self.tools = play, settings, name, tools
        self.messages = [Message("system", system)] if system else []
        self.request = ""
        """The user's message that it is working on."""

    @abstractmethod
    async def perform(self, call: ToolCall) -> str:
        """Run a well-formed call, and return what the model is to see."""

    def calls_in(self, reply: Reply) -> tuple[ToolCall, ...]:
        return reply.message.tool_calls

    async def ask(self) -> Reply:
        return await self.play.recorder.call(self.messages, self.tools, self.name)

    async def converse(self) -> None:
        """Talk to the environment's user until either ends the episode."""
        prompt: str | None = self.play.session.prompt
        while prompt is not None and (answer := await self.answer(prompt)) is not None:
            prompt = await self.play.session.respond(answer)

    async def answer(self, prompt: str) -> str | None:
        """Act until the model replies without a call. None if a tool ended the episode first."""
        self.request = prompt
        self._hear(Message("user", prompt))
        while not self.play.session.done:
            reply = await self.ask()
            self.messages.append(reply.message)
            calls = self.calls_in(reply)
            if not calls:
                # Where there are tools, a cut reply may have been on its way to a call, so it is not the last word.
                if not (reply.cut and self.play.session.tools):
                    return reply.answer
                self._hear(Message("user", _CONTINUE))
            for call in calls:
                self.play.counts["parse_errors"] += call.problem not in (None, CUT_OFF)
                result = f"Error: {call.problem}" if call.problem else await self.perform(call)
                self._hear(Message("tool", self._clip(result)))
                if self.play.session.done:
                    break
        return None

    def _hear(self, message: Message) -> None:
        """Recorded at once, since no further call may follow to record it."""
        self.messages.append(message)
        self.play.recorder.note(self.messages, self.name)

    def _clip(self, text: str) -> str:
        limit = self.settings.observation_chars
        if len(text) <= limit:
            return text
        self.play.counts["clipped_observations"] += 1
        half = limit // 2
        return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
