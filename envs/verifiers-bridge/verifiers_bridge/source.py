"""What the bridge needs of a loaded package, whichever API it has."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from envkit import OptionsError, Score

MODEL = "policy"
HALTED = "budget"
"""The stop condition of an episode that one of rollproof's budgets ended."""


@dataclass(frozen=True)
class Row:
    fields: dict[str, Any]
    """As JSON values."""
    prompt: str
    native: Any = None
    """The package's own object."""


@dataclass
class Rollout:
    """One episode, as its source and its session both see it."""

    url: str
    secret: str
    halted: asyncio.Event = field(default_factory=asyncio.Event)
    acted: asyncio.Event = field(default_factory=asyncio.Event)
    """The agent's part ended well, and only scoring is left."""
    turns: int = 0
    spent: str | None = None


class Source(ABC):
    position: str
    """The field that holds a task's place in its list."""
    facts: dict[str, str]

    @abstractmethod
    def rows(self) -> list[Row]: ...

    def eval_rows(self) -> list[Row]:
        """Those that the package itself sets apart."""
        return []

    @abstractmethod
    def revive(self, fields: dict[str, Any]) -> Any:
        """The native task for stored fields, which the package may no longer list."""

    @abstractmethod
    def weights(self, native: Any) -> list[float]: ...

    @abstractmethod
    async def play(self, native: Any, rollout: Rollout) -> Score: ...

    async def validate(self, native: Any) -> bool | None:
        return None


def prompt_text(prompt: object) -> str:
    """Of a text or a list of messages."""
    if not isinstance(prompt, list):
        return str(prompt or "")
    texts = []
    for content in (message.get("content") or "" for message in prompt):
        for part in [{"text": content}] if isinstance(content, str) else content:
            if not isinstance(part.get("text"), str):
                raise OptionsError(
                    f"A task's prompt holds a part of type {part.get('type')}. rollproof records only text, so it "
                    "cannot run tasks with images or audio."
                )
            texts.append(part["text"])
    return "\n\n".join(texts)


def score_of(reward: float, named: Mapping[str, float | None], stop: str | None, stops: Iterable[str]) -> Score:
    """Every known stop condition is reported, so that the mean of each is its share of the episodes."""
    known = {*stops, HALTED, "other"}
    ended = {f"stop/{name}": float(name == (stop if stop in known else "other")) for name in sorted(known)}
    return Score(reward, {name: value for name, value in named.items() if value is not None} | ended)
