"""What a check reports."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["pass", "fail", "inconclusive", "not_applicable", "waived"]
Scope = Literal["any_trainer", "rollproof"]
"""A finding on the environment, template or budgets holds for any trainer. The others are of rollproof's own parts."""


@dataclass(frozen=True)
class Place:
    """Where a finding shows, in the run's stored episodes."""

    episode_id: str
    call: int | None = None
    token: int | None = None
    """An index into that call's prompt and reply together."""

    def __str__(self) -> str:
        parts = {"episode": self.episode_id, "call": self.call, "token": self.token}
        return ", ".join(f"{name} {value}" for name, value in parts.items() if value is not None)


@dataclass(frozen=True)
class Finding:
    status: Status
    """`inconclusive` if the evidence that it needs is missing; `not_applicable` if there is nothing to check."""
    summary: str
    """What was measured, and against which threshold."""
    measured: float | None = None
    threshold: float | None = None
    place: Place | None = None
    cause: str = ""
    """The likely one."""
    fix: str = ""
    """What to change."""

    @property
    def detail(self) -> str:
        parts = {"": self.summary, "See ": self.place, "Likely cause: ": self.cause, "Change: ": self.fix}
        return " ".join(f"{label}{str(text).rstrip('.')}." for label, text in parts.items() if text)


@dataclass(frozen=True)
class Result:
    name: str
    scope: Scope
    finding: Finding
