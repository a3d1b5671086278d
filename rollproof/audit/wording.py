"""Phrases that findings share."""

import json
from collections.abc import Sequence

from rollproof.audit.take import Take
from rollproof.checks.finding import Finding, Result
from rollproof.envhost.client import Task

NO_SOLUTION = Finding("not_applicable", "The environment has no reference solutions")
MOST_IDS = 32
"""A longer list of tasks is of use only if they have names."""
_OUTCOMES = {
    "fail": "failed",
    "inconclusive": "inconclusive",
    "pass": "passed",
    "not_applicable": "not applicable",
    "waived": "waived",
}


def tally(results: Sequence[Result]) -> str:
    parts = []
    for status, word in _OUTCOMES.items():
        if names := [result.name for result in results if result.finding.status == status]:
            which = f" ({', '.join(names)})" if status in ("fail", "inconclusive") else ""
            parts.append(f"{len(names)} {word}{which}")
    return ", ".join(parts)


def needs_solution(check: str, summary: str, take: Take) -> Finding:
    solution = "an env.args.solution" if take.own_loop else "a solution()"
    fix = f"add {solution} that earns full reward, or waive the check with checks.waive.{check}=REASON"
    return Finding("inconclusive", summary, place=take.place, fix=fix)


def brief(value: object, limit: int = 100) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= limit else f"{text[:limit]}..."


def named(task: Task) -> str:
    name = task.data.get("name")
    return f"task {brief(name)}" if isinstance(name, str) else f"task {task.id} {brief(task.data)}"


def all_named(takes: Sequence[Take]) -> str:
    """To follow the first of several tasks, so that one audit is enough to mend or drop them all."""
    labels = {take.task.id: str(take.task.data.get("name") or take.task.id) for take in takes}
    if len(labels) < 2 or (len(labels) > MOST_IDS and "name" not in takes[0].task.data):
        return ""
    return f". All {len(labels)}: {', '.join(sorted(labels.values()))}"


def error_of(take: Take) -> str:
    """A traceback's last line. The stored episode has all of it."""
    lines = (take.episode.error or "").strip().splitlines() or [""]
    return (lines[-1] if lines[0].startswith("Traceback") else lines[0])[:200]


def unless_errors(takes: Sequence[Take], passed: Finding) -> Finding:
    """An episode that ended in an error may hide the very fault that the check looks for."""
    if not (errors := [take for take in takes if take.episode.error is not None]):
        return passed
    first = errors[0]
    return Finding(
        "inconclusive",
        f"{len(errors)} of the {len(takes)} episodes that it needs ended in an error, "
        f"first on {named(first.task)}: {error_of(first)}{all_named(errors)}",
        place=first.place,
        fix="remove that error, whose traceback is in the episode's `error` column",
    )
