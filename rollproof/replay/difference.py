"""The first thing that differs between a stored episode and its replay."""

import difflib
import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from rollproof.episode import Episode, Node
from rollproof.prefixes import shared_length

Kind = Literal["prompt", "tool schema", "observation", "ending", "error", "reward"]
DIFF_LINES, LINE_CHARS = 40, 200


@dataclass(frozen=True)
class Difference:
    episode_id: str
    kind: Kind
    where: str
    stored: str
    replayed: str

    def diff(self) -> list[str]:
        """Unified. Long lines are cut to begin shortly before they part."""
        start = shared_length(self.stored, self.replayed)
        line_start = self.stored.rfind("\n", 0, start) + 1
        texts = [self.stored, self.replayed]
        if start - line_start > LINE_CHARS // 2:
            texts = [f"{text[:line_start]}...{text[start - LINE_CHARS // 4 :]}" for text in texts]
        old, new = (text.split("\n") for text in texts)
        lines = difflib.unified_diff(old, new, "stored", "replayed", n=2, lineterm="")
        return [line[:LINE_CHARS] for line in itertools.islice(lines, DIFF_LINES)]


def first_difference(stored: Episode, replayed: Episode) -> Difference | None:
    return next((Difference(stored.episode_id, *found) for found in _differences(stored, replayed)), None)


def _differences(stored: Episode, replayed: Episode) -> Iterator[tuple[Kind, str, str, str]]:
    changed = sorted(_changed_messages(stored, replayed))
    opening = stored.calls[0].message if stored.calls else len(stored.messages)
    yield from (("prompt", where, old, new) for index, where, old, new in changed if index < opening)
    if replayed.calls and stored.tools != replayed.tools:
        old, new = (json.dumps(episode.tools, indent=1, ensure_ascii=False) for episode in (stored, replayed))
        yield "tool schema", "the tools", old, new
    yield from (("observation", where, old, new) for _, where, old, new in changed)
    if replayed.error is not None:
        yield "error", f"after {len(replayed.calls)} turns", f"reward {stored.reward}", replayed.error
        return
    # Of several budgets that sub-agents ran out of at once, a replay may meet only the first.
    same_budgets = stored.truncated == replayed.truncated and set(replayed.causes) <= set(stored.causes)
    if not same_budgets or (len(stored.messages), len(stored.calls)) != (len(replayed.messages), len(replayed.calls)):
        yield "ending", "the last message", _ending(stored), _ending(replayed)
    assert stored.reward is not None and replayed.reward is not None
    if not math.isclose(stored.reward, replayed.reward, abs_tol=1e-9):
        yield "reward", "the score", str(stored.reward), str(replayed.reward)


def _changed_messages(stored: Episode, replayed: Episode) -> Iterator[tuple[int, str, str, str]]:
    """Agent by agent, since sub-agents that run at once may interleave in another way."""
    for agent in {node.agent for node in stored.messages}:
        old = [(index, node) for index, node in enumerate(stored.messages) if node.agent == agent]
        new = [node for node in replayed.messages if node.agent == agent]
        for turn, ((index, before), after) in enumerate(zip(old, new, strict=False), 1):
            if before.message != after.message:
                same_role = before.message.role == after.message.role
                texts = [node.message.content if same_role else _with_role(node) for node in (before, after)]
                yield index, f"message {turn} ({before.message.role}) of {agent}", texts[0], texts[1]
                break


def _with_role(node: Node) -> str:
    return f"[{node.message.role}]\n{node.message.content}"


def _ending(episode: Episode) -> str:
    last = "\n".join(map(_with_role, episode.messages[-1:]))
    cut = f", truncated by {' and '.join(episode.causes)}" * episode.truncated
    return f"{len(episode.calls)} turns and {len(episode.messages)} messages{cut}, the last:\n{last}"
