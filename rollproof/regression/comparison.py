"""Two stored runs, compared."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from rollproof.episode import CAUSES, Cause
from rollproof.regression.decision import Outcome, changed_checks
from rollproof.regression.differences import Difference, differences
from rollproof.regression.paired import METRICS, Change, Metric, Thresholds, changes
from rollproof.regression.side import Side
from rollproof.store.stored_run import StoredRun


@dataclass(frozen=True)
class Compared:
    folder: str
    stage: str
    verdict: str | None
    tasks: int
    episodes: int
    reward_after_training: float | None
    """A smoke's, when its `eval_before` is compared. It is a trend, and decides nothing."""


@dataclass(frozen=True)
class TaskChange:
    task_id: str
    task: str
    """Its data, as JSON."""
    baseline: Mapping[str, float]
    candidate: Mapping[str, float]
    """Its `reward`, `truncated` and `errors`, each a mean over its attempts."""


@dataclass(frozen=True, kw_only=True)
class Comparison(Outcome):
    baseline: Compared
    candidate: Compared
    cells: int
    thresholds: Thresholds
    causes: Mapping[Cause, tuple[float, float]]
    """The share of the baseline's and the candidate's episodes that each cause truncated."""
    changed_tasks: Sequence[TaskChange]
    """The largest fall in reward first. Any one of them may be chance."""
    differences: Sequence[Difference]
    notes: Sequence[str]


def compare(
    baseline: StoredRun,
    candidate: StoredRun,
    *,
    stage: str | None = None,
    cells: int = 1,
    thresholds: Thresholds | None = None,
) -> Comparison:
    """Compare the runs' evals on the tasks that they share. Read `status` first.

    `stage` is `eval_before` or `eval`. By default it is the first that each run has, so a smoke is judged before RL.
    `cells` is how many comparisons are judged together: the more there are, the wider each interval.
    """
    old, new, thresholds = Side(baseline, stage), Side(candidate, stage), thresholds or Thresholds()
    problems = [f"The baseline {p}" for p in old.problems()] + [f"The candidate {p}" for p in new.problems()]
    entries = [run.config["env"]["entry"] for run in (baseline, candidate)]
    if entries[0] != entries[1]:
        problems.append(f"The environments differ: {entries[0]} and {entries[1]}.")
    checks_compare = entries[0] == entries[1] and baseline.summary and candidate.summary

    before, after = old.means.align(new.means, join="inner", axis="index")
    problems = problems or list(_pairing_problems(before, after, thresholds))
    found: dict[Metric, Change] = {}
    if not problems:
        arrays = [{metric: means[metric].to_numpy() for metric in METRICS} for means in (before, after)]
        found = changes(arrays[0], arrays[1], thresholds, cells)
        if found["reward"].detectable is None and found["reward"].verdict == "neither":
            problems.append(f"On {len(before)} tasks, even the loss of all reward could have been missed.")
    return Comparison(
        found,
        changed_checks(old.checks, new.checks) if checks_compare else {},
        problems,
        baseline=_compared(old),
        candidate=_compared(new),
        cells=cells,
        thresholds=thresholds,
        causes={cause: (float(before[cause].mean()), float(after[cause].mean())) for cause in CAUSES if found},
        changed_tasks=_changed_tasks(before, after, old) if found else [],
        differences=differences(baseline.config, candidate.config),
        notes=list(_notes(old, new, found)) if found else [],
    )


def _pairing_problems(before: pd.DataFrame, after: pd.DataFrame, thresholds: Thresholds) -> Iterator[str]:
    if len(before) < thresholds.min_tasks:
        yield (
            f"The runs share {len(before)} of the {thresholds.min_tasks} tasks that it takes. "
            "Give both the same run.seed and env.args, and enough eval.tasks."
        )
    elif (before.errors == 1).all() and (after.errors == 1).all():
        yield "Every episode of both runs ended in an error."


def _compared(side: Side) -> Compared:
    verdict = side.run.summary["verdict"] if side.run.summary else None
    trend = float(side.trained.reward.fillna(0).mean()) if verdict and len(side.trained) else None
    return Compared(str(side.run.folder), side.stage, verdict, len(side.means), len(side.episodes), trend)


def _changed_tasks(before: pd.DataFrame, after: pd.DataFrame, side: Side) -> list[TaskChange]:
    shown, data = ["reward", "truncated", "errors"], dict(zip(side.episodes.task_id, side.episodes.task, strict=True))
    moves = (after - before)[shown].round(9)  # the order of a task's attempts can change its mean's last bit
    moved = moves[moves.any(axis="columns")].sort_values(shown, ascending=[True, False, False])
    return [
        TaskChange(task, data[task], *({name: float(m[name][task]) for name in shown} for m in (before, after)))
        for task in moved.index
    ]


def _notes(old: Side, new: Side, found: Mapping[Metric, Change]) -> Iterator[str]:
    shared = found["reward"].tasks
    if old.run.folder == new.run.folder:
        yield "The baseline and the candidate are the same run."
    if shared < max(len(old.means), len(new.means)):
        yield f"Only the {shared} shared tasks are compared, of {len(old.means)} and {len(new.means)}."
    if "response_tokens" not in found:
        yield "Lengths are not compared, since too few tasks have token counts in both runs."
    if any(side.run.files("warmup") or (side.stage == "eval" and side.run.files("train")) for side in (old, new)):
        yield "These weights were trained within the run. The intervals cover tasks and sampling, not training's luck."
