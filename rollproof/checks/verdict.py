"""A verdict is earned: `pass` only if every check ran and held."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Verdict
    detail: str


def verdict_of(checks: Sequence[Check]) -> Verdict:
    statuses = {check.status for check in checks}
    return "fail" if "fail" in statuses else "pass" if statuses == {"pass"} else "inconclusive"
