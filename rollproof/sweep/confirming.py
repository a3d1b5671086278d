"""A suspect's second stage: the baseline at its own pins, and the candidate, on a seed that neither has used."""

from asyncio import to_thread
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from rollproof import pins
from rollproof.config import Settings
from rollproof.errors import ConfigError, RunError
from rollproof.regression import Comparison, Outcome, TaskMeans, Thresholds, changes, compare, decide
from rollproof.regression.paired import METRICS
from rollproof.regression.side import Side
from rollproof.store.stored_run import StoredRun
from rollproof.subruns import Play, changed, reason
from rollproof.sweep.baselines import Baseline
from rollproof.sweep.job import Job
from rollproof.sweep.readings import content
from rollproof.sweep.results import CellResult

_FROM_TODAY = {
    "engine": ("base_url", "api_key_env"),
    "judge": ("base_url", "api_key_env"),
    "eval": ("tasks", "attempts"),
    "model": ("name",),
    "run": ("dir", "seed"),
}
"""Where things are, and what is played."""


async def confirm(job: Job, result: CellResult, play: Play) -> None:
    assert result.baseline and result.reading and result.first
    baseline = await to_thread(job.baselines.load, result.baseline)
    warm_up: Path | None = await to_thread(job.baselines.warm_up, baseline.reading)
    settings = changed(job.evaluation(warm_up, result.reading.commit), {"run.seed": job.fresh_seed})
    candidate, notes = await play(settings), []
    try:
        again = await play(await to_thread(_rebuilt, baseline, settings))
    except (ConfigError, RunError, ValidationError) as error:
        notes.append(f"The baseline cannot be run again at its own pins: {reason(error)}")
        decision = "incomparable"
    else:
        result.rerun = compare(again, candidate, cells=job.cells, thresholds=job.sweep.thresholds)
        decision = decide(result.first, result.rerun)
    result.status, result.next = ("alarm", "bisect") if decision == "alarm" else ("incomparable", None)
    if decision == "alarm":
        notes.append("A rerun of both on a fresh seed confirmed it.")
    else:
        stored, fresh = _task_means(baseline.run), _task_means(candidate)
        if lasting := still_worse(result.first, stored, fresh, job.sweep.thresholds, job.cells):
            result.status = "alarm"
            notes.append(f"On a fresh seed too, {', '.join(lasting)} is worse than in the stored baseline.")
            if decision == "unconfirmed" and _recovered(result.first, _task_means(again)):
                result.next = "bisect"  # the baseline's pins do about as well as they did, so chance hid the gap
            elif decision == "unconfirmed":
                notes.append(_OUTSIDE)
        elif decision == "unconfirmed" and _recovered(result.first, fresh) and not result.first.problems:
            result.status = result.reading.verdict
            notes.append(f"It was suspect in {', '.join(result.first.regressions)}, and a fresh seed cleared it.")
        else:
            notes.append(f"It is suspect in {', '.join(result.first.regressions)}, and a fresh seed did not settle it.")
    result.notes += notes


_OUTSIDE = (
    "The baseline's own pins no longer do better, so the cause is outside them: "
    "rollproof or its packages, the hardware, or the model behind an API."
)


def still_worse(
    first: Outcome, stored: TaskMeans, fresh: TaskMeans, thresholds: Thresholds, cells: int
) -> Sequence[str]:
    """What no pin holds makes both reruns worse alike, so they agree. Only the stored baseline shows it.

    Its tasks are another draw. Pairing independent draws in any order still gives a valid test, if a weaker one.
    """
    count = min(len(stored["reward"]), len(fresh["reward"]))
    before, after = ({metric: means[metric][:count] for metric in METRICS} for means in (stored, fresh))
    again = Outcome(changes(before, after, thresholds, cells)).regressions
    return [metric for metric in first.regressions if metric in again]


def _recovered(first: Comparison, fresh: TaskMeans) -> bool:
    """Each suspect metric is now nearer to the baseline than to its first value."""
    return all(
        abs(np.nanmean(fresh[metric]) - change.baseline) < abs(np.nanmean(fresh[metric]) - change.candidate)
        for metric, change in first.changes.items()
        if change.verdict == "regression"
    )


def _task_means(run: StoredRun) -> TaskMeans:
    means = Side(run, None).means
    return {metric: means[metric].to_numpy() for metric in METRICS}


def _rebuilt(baseline: Baseline, today: Settings) -> Settings:
    recorded, now = baseline.run.config["pins"], today.model_dump()
    then = Settings.model_validate({key: value for key, value in baseline.run.config.items() if key != "pins"})
    values = {f"{section}.{key}": now[section][key] for section, keys in _FROM_TODAY.items() for key in keys}
    values |= {"env.rev": baseline.reading.commit, "model.revision": recorded["model"].get("revision")}
    values |= {"engine.requirement": recorded.get("engine", {}).get("requirement")}
    if then.env.path and today.env.path:
        values |= {"env.path": today.env.path, "env.depends_on": today.env.depends_on}
    settings = changed(then, values)
    wanted, found = content(baseline.reading.pin), content(pins.resolve(settings.env).describe())
    if moved := [name for name in wanted | found if wanted.get(name) != found.get(name)]:
        raise ConfigError(f"its {' and '.join(moved)} changed, and no commit that it recorded brings that back.")
    return settings
