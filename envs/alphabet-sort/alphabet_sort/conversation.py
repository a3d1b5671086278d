"""One episode: a scripted user adds names, and each reply is scored against the whole list so far."""

from difflib import SequenceMatcher
from typing import Literal

from envkit import Reply, Score, Session


class Conversation(Session):
    instructions = (
        "Reply with only the full list of names so far, in alphabetical order, one per line. "
        'When names are added, put " (new)" after those just added.'
    )

    def __init__(self, by: Literal["first", "last"], turns: list[list[str]]) -> None:
        self._by = by
        self._turns = turns
        self._ratios: list[float] = []
        self.prompt = f"Sort by {by} name: {', '.join(turns[0])}"

    def respond(self, reply: str) -> str | None:
        answer = "\n".join(" ".join(line.split()) for line in reply.splitlines() if line.strip())
        # From 200 characters on, autojunk would ignore every common letter.
        self._ratios.append(SequenceMatcher(None, answer, self._expected(len(self._ratios)), autojunk=False).ratio())
        turn = len(self._ratios)
        return f"Add: {', '.join(self._turns[turn])}" if turn < len(self._turns) else None

    def score(self) -> Score:
        # Dividing by the planned turns makes stopping early cost reward.
        planned = len(self._turns)
        metrics = {"exact": self._ratios.count(1.0) / planned, "answered": len(self._ratios) / planned}
        return Score(sum(ratio**4 for ratio in self._ratios) / planned, metrics)

    def solution(self) -> list[Reply]:
        return [Reply(self._expected(turn)) for turn in range(len(self._turns))]

    def _expected(self, turn: int) -> str:
        names = [name for given in self._turns[: turn + 1] for name in given]
        names.sort(key=lambda name: name.split()[0 if self._by == "first" else -1])
        return "\n".join(f"{name} (new)" if turn and name in self._turns[turn] else name for name in names)
