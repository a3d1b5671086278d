"""A verdict is earned: `pass` only if every check that applies ran and held."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

from rollproof.checks.finding import Result, Scope, Status

Verdict = Literal["pass", "fail", "inconclusive"]


def verdict_of(results: Sequence[Result]) -> Verdict:
    statuses = {result.finding.status for result in results} - {"not_applicable", "waived"}
    return "fail" if "fail" in statuses else "pass" if statuses == {"pass"} else "inconclusive"


def coverage(results: Sequence[Result]) -> dict[str, dict[str, int]]:
    """How many checks ended in each status, for each scope."""
    counts = Counter((result.scope, result.finding.status) for result in results)
    return {scope: {status: counts[scope, status] for status in get_args(Status)} for scope in get_args(Scope)}
