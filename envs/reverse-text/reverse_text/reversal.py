"""One episode: a single reply, scored by its likeness to the reversed text."""

from difflib import SequenceMatcher
from typing import Literal

from envkit import Reply, Score, Session

Unit = Literal["char", "word"]
OPEN, CLOSE = "<reversed_text>", "</reversed_text>"
_GOALS = {"char": "Reverse the text character by character.", "word": "Reverse the order of the words."}


class Reversal(Session):
    def __init__(self, text: str, unit: Unit) -> None:
        self.instructions = f"{_GOALS[unit]} Put the answer in {OPEN}{CLOSE} tags."
        self.prompt = text
        self._expected = text[::-1] if unit == "char" else " ".join(reversed(text.split()))
        self._answer: str | None = None

    def respond(self, reply: str) -> None:
        # Only the last pair counts: a model may correct itself, but gains nothing from listing guesses.
        _, opened, rest = reply.rpartition(CLOSE)[0].rpartition(OPEN)
        self._answer = rest.partition(CLOSE)[0].strip() if opened else None

    def score(self) -> Score:
        # From 200 characters on, autojunk would ignore every common letter.
        ratio = SequenceMatcher(None, self._answer or "", self._expected, autojunk=False).ratio()
        return Score(ratio, {"tagged": float(self._answer is not None), "exact": float(self._answer == self._expected)})

    def solution(self) -> list[Reply]:
        return [Reply(f"{OPEN}{self._expected}{CLOSE}")]
