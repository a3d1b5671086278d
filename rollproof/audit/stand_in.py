"""A renderer with no tokenizer, for episodes in which tokens do not matter. It counts bytes instead."""

from collections.abc import Sequence
from typing import Any

from rollproof.episode import Message
from rollproof.rollout.history import History
from rollproof.rollout.renderer import Renderer


class StandIn(Renderer):
    opens_reasoning = False

    def __init__(self) -> None:
        self.end_of_turn, self.stop_ids, self.native_tools = 256, frozenset({256}), True

    def encode(self, text: str) -> list[int]:
        return list(text.encode())

    def decode(self, ids: list[int]) -> str:
        return bytes(ids).decode()

    def defuse(self, text: str) -> str:
        return text

    def prompt(self, messages: Sequence[Message], tools: list[dict[str, Any]], history: History | None) -> History:
        text = "".join(message.content for message in messages)
        return History(text, self.encode(text))
