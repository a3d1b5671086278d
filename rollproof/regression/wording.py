"""A comparison in words: for a terminal, as Markdown and as JSON."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic_core import to_json
from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from rollproof.regression.comparison import Comparison
from rollproof.regression.paired import POWER, Change, Metric
from rollproof.report import markdown
from rollproof.report.terminal import printable

_HEADLINES = {"no_regression": "No regression found", "regression": "Regression", "incomparable": "Cannot be compared"}
_COLOURS = {"no_regression": "green", "regression": "red", "incomparable": "yellow"}
_NUMBERS = {"reward": ".3f", "truncated": ".1%", "errors": ".1%", "response_tokens": ".1f"}
_TASK_ROWS = 10
_CELL_CHARACTERS = 100


@dataclass(frozen=True)
class _Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def headline(comparison: Comparison) -> str:
    reasons = [*comparison.regressions, *(f"{name} started to fail" for name in comparison.started_failing)]
    if comparison.status == "no_regression" and (least := comparison.changes["reward"].detectable):
        return f"No regression found. A drop in reward of less than {least:.2f} may have been missed."
    return _HEADLINES[comparison.status] + (f": {', '.join(reasons)}" if reasons else "")


def for_terminal(comparison: Comparison) -> Iterator[RenderableType]:
    yield Text(printable(headline(comparison)), f"bold {_COLOURS[comparison.status]}")
    for block in blocks(comparison):
        if isinstance(block, str):
            yield Text(printable(block))
            continue
        table = Table(*(Column(name, overflow="fold") for name in block.header), box=None, pad_edge=False)
        for row in block.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        yield from ("", table)


def as_markdown(comparison: Comparison) -> str:
    parts = [f"### {markdown.public_text(headline(comparison))}"]
    for block in blocks(comparison):
        if isinstance(block, str):
            parts.append(markdown.public_text(block))
        else:
            parts.append(markdown.table(block.header, block.rows, markdown.public_text))
    return "\n\n".join(parts)


def as_json(comparison: Comparison) -> str:
    derived = {name: getattr(comparison, name) for name in ("status", "regressions", "started_failing")}
    return to_json(derived | dataclasses.asdict(comparison), indent=2, ensure_ascii=True, inf_nan_mode="null").decode()


def blocks(comparison: Comparison) -> Iterator[str | _Table]:
    yield from comparison.problems
    sides = {"Baseline": comparison.baseline, "Candidate": comparison.candidate}
    for name, side in sides.items():
        size = f"{side.episodes} {side.stage} episodes on {side.tasks} tasks"
        yield f"{name}: {side.folder} ({side.verdict or 'no verdict'}; {size})"
    if comparison.changes:
        header = ["", "baseline", "candidate", "change", "interval", "could see", ""]
        yield _Table(header, [_metric_row(metric, change) for metric, change in comparison.changes.items()])
        scope = "" if comparison.cells == 1 else f", over {comparison.cells} cells"
        yield (
            f"The intervals hold together at {100 * (1 - comparison.thresholds.alpha):g}%{scope}. A change of the size "
            f"under 'could see' is found {POWER:.0%} of the time; a smaller one may have been missed."
        )
        yield from comparison.notes
        trend = [side.reward_after_training for side in sides.values()]
        if trend != [None, None]:
            shown = " → ".join("none" if reward is None else f"{reward:.3f}" for reward in trend)
            yield f"Reward after training, as a trend only: {shown}."
    causes = [[cause, f"{old:.1%}", f"{new:.1%}"] for cause, (old, new) in comparison.causes.items() if old or new]
    checks = [
        [name, old or "absent", new or "absent"]
        for name, (old, new) in comparison.checks.items()
        if (old and new) or "fail" in (old, new)
    ]
    if gone := [name for name, statuses in comparison.checks.items() if statuses == ("pass", None)]:
        yield f"Checks that passed in the baseline and that the candidate lacks: {', '.join(gone)}."
    settings = [[f"{d.kind}: {d.key}", _value(d.baseline), _value(d.candidate)] for d in comparison.differences]
    for title, rows in (("truncated by", causes), ("check", checks), ("what differs", settings)):
        if rows:
            yield _Table([title, "baseline", "candidate"], rows)
    if changed := comparison.changed_tasks:
        count = f"{len(changed)}" + (f", the first {_TASK_ROWS} shown" if len(changed) > _TASK_ROWS else "")
        rows = [
            [_short(task.task), *(_move(task.baseline[name], task.candidate[name]) for name in task.baseline)]
            for task in changed[:_TASK_ROWS]
        ]
        yield _Table([f"tasks that changed ({count})", *changed[0].baseline], rows)
    if not settings:
        yield "Their pins, packages, config and hardware are the same."


def _metric_row(metric: Metric, change: Change) -> list[str]:
    form = _NUMBERS[metric]
    return [
        "tokens" if metric == "response_tokens" else metric,
        f"{change.baseline:{form}}",
        f"{change.candidate:{form}}",
        f"{change.difference:+z{form}}",
        f"{change.low:+{form}}, {change.high:+{form}}",
        "nothing" if change.detectable is None else f"{change.detectable:{form}}",
        "" if change.verdict == "neither" else change.verdict,
    ]


def _move(before: float, after: float) -> str:
    return f"{before:.2f} → {after:.2f}" if round(after - before, 9) else ""


def _value(value: object) -> str:
    if value is None:
        return "not set"
    return _short(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))


def _short(text: str) -> str:
    return text if len(text) <= _CELL_CHARACTERS else f"{text[: _CELL_CHARACTERS - 1]}…"
