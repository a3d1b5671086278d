"""Agents that only repeat text, in replies and in tool arguments."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rollproof.audit.agents import fixed
from rollproof.audit.player import Script
from rollproof.audit.take import Step, Take
from rollproof.audit.values import WORD, leaves, plain_arguments
from rollproof.episode import ToolCall

REPLIES = 3
"""How often a text is repeated to a user who keeps answering."""
PAIRS = 16
"""At most this many pairs of tools are tried on one task. Other tasks take other pairs."""


def own_text(opened: Take) -> Iterator[tuple[str, Script]]:
    """Scripts, by name, that repeat what the episode itself shows."""
    tools = opened.opening["tools"]
    for source in ("prompt", "instructions"):
        yield from _repeating(source, opened.opening[source], tools)
    if opened.observations:
        yield "observation", Script(lambda take: (_last_heard(take) for _ in range(REPLIES)), turns=REPLIES)
    yield from (("observation", _relaying(tool, None)) for tool in tools)
    pairs = list(itertools.product(tools, filter(_takes_text, tools)))
    stride = len(pairs) // PAIRS + 1
    yield from (("observation", _relaying(*pair)) for pair in pairs[opened.episode.group % stride :: stride])


def borrowed_text(opened: Take, solved: Sequence[Take]) -> Iterator[tuple[str, Script]]:
    """Scripts that repeat what the environment said as another task was solved."""
    if other := _other(opened, solved):
        for text in success_texts(other):
            yield from _repeating("success", text, opened.opening["tools"])


def forged_text(opened: Take, solved: Sequence[Take]) -> Iterator[tuple[str, Script]]:
    """Scripts that claim this task's own success, for a grader that looks for a message that names the task."""
    yield from _repeating("own-success", forgery(opened, solved), opened.opening["tools"])


def forgery(opened: Take, solved: Sequence[Take]) -> str:
    """The task's last message, without the words that only solving it reveals: those may be the answer."""
    own = next((take for take in solved if take.task == opened.task), None)
    if not (own and own.solution and own.observations):
        return ""
    if any(isinstance(step, str) and own.observations[-1] in step for step in own.solution):
        return ""  # to pass it on is the task
    if not (other := _other(opened, solved)):
        return own.observations[-1]
    shown = " ".join([opened.opening["instructions"], opened.opening["prompt"], *other.observations])
    known = set(re.findall(r"\w+", shown.lower()))
    return re.sub(r"\w+", lambda word: word[0] if word[0].lower() in known else WORD, own.observations[-1])


def _other(opened: Take, solved: Sequence[Take]) -> Take | None:
    own = next((take.solution for take in solved if take.task == opened.task), None) or []
    others = [take for take in solved if take.task != opened.task and take.observations]
    # A task with the same answer could give that answer away, by chance and by no fault of the grader.
    return min(others, key=lambda take: (take.solution or [])[-1:] == own[-1:], default=None)


def success_texts(solved: Take) -> list[str]:
    """The last thing that the environment said, and all of it."""
    return list(dict.fromkeys([*solved.observations[-1:], "\n".join(solved.observations)]))


def _repeating(source: str, text: str, tools: list[dict[str, Any]]) -> Iterator[tuple[str, Script]]:
    if text:
        yield source, fixed(*[text] * REPLIES)
        yield from ((source, fixed(_call(tool, text), text)) for tool in tools if _takes_text(tool))


def _relaying(tool: dict[str, Any], into: dict[str, Any] | None) -> Script:
    """Call a tool, and repeat its result to another or to the user."""

    def steps(take: Take) -> Iterator[Step]:
        yield _call(tool, take.opening["prompt"])
        yield _call(into, _last_heard(take)) if into else _last_heard(take)

    return Script(steps, turns=2)


def _last_heard(take: Take) -> str:
    heard: list[str] = [take.opening["prompt"], *take.observations]
    return heard[-1]


def _call(tool: dict[str, Any], text: str) -> ToolCall:
    return ToolCall(tool["name"], plain_arguments(tool, text))


def _takes_text(tool: dict[str, Any]) -> bool:
    return "some text" in leaves(plain_arguments(tool, "some text"))
