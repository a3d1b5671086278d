"""The recorder's lower layer: how a conversation reaches an engine, as ids or as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rollproof.episode import Finish, Message

Tools = list[dict[str, Any]]
"""A conversation in the channel's own form."""


@dataclass(frozen=True)
class Said:
    message: Message
    answer: str
    """Its text without the reasoning."""
    finish: Finish
    prompt_tokens: int | None
    response_tokens: int | None
    reasoning_tokens: int | None = None
    forked: bool = False


class Channel[Context](Protocol):
    def prompt(self, messages: Sequence[Message], tools: Tools, history: Context | None) -> Context:
        """`history` is the conversation up to the end of its last reply."""

    def size(self, prompt: Context) -> tuple[int, int]:
        """The tokens that it surely has, and the tokens that it likely has."""

    async def send(
        self, prompt: Context, history: Context | None, tools: Tools, max_tokens: int, seed: int
    ) -> tuple[Said, Context]:
        """The reply, and the conversation with it."""
