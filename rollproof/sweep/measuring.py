"""A cell's first stage: its smoke, its eval on the baseline's weights, and the comparison."""

import dataclasses
from asyncio import to_thread
from pathlib import Path

from rollproof.errors import RunError
from rollproof.regression import Comparison, compare, decide
from rollproof.regression.decision import changed_checks
from rollproof.store.stored_run import StoredRun
from rollproof.subruns import Play, changed
from rollproof.sweep.baselines import Baseline, unfit
from rollproof.sweep.job import Job
from rollproof.sweep.readings import commit_of, reading_of
from rollproof.sweep.results import CellResult, Reading


async def measure(job: Job, result: CellResult, play: Play) -> None:
    result.baseline = await to_thread(job.baselines.current, job.cell.key)
    baseline = await to_thread(job.baselines.load, result.baseline) if result.baseline else None
    smoke = await play(job.smoke()) if job.cell.settings.flow == "smoke" else None
    if not baseline:
        return await _establish(job, result, smoke, play)
    warm_up = await to_thread(job.baselines.warm_up, baseline.reading)
    evaluated = await play(job.evaluation(warm_up, commit_of(smoke) if smoke else None))
    result.reading = reading_of(smoke, evaluated).model_copy(update={"warm_up": baseline.reading.warm_up})
    result.first = _comparison(job, baseline, result.reading, evaluated)
    if (stored := result.first.baseline.episodes) < result.first.candidate.episodes:
        result.notes.append(
            f"The baseline has only {stored} episodes, and this run {result.first.candidate.episodes}. "
            "Use `rollproof baseline accept` to compare on all of them."
        )
    match decide(result.first):
        case "clear":
            result.status, result.next = result.reading.verdict, None
        case "suspect":
            result.status, result.next = "suspect", "confirm"
        case "alarm":
            result.status, result.next = "alarm", "bisect"
        case _:
            result.status, result.next = "incomparable", None
    return None


async def _establish(job: Job, result: CellResult, smoke: StoredRun | None, play: Play) -> None:
    """The first passing run becomes the baseline."""
    warm_up = evaluated = None
    reading = reading_of(smoke, None) if smoke else None
    if not reading or (reading.verdict == "pass" and "worktree" not in reading.pin):
        commit = reading.commit if reading else None
        warm_up = await _warm_up(job, commit, play) if job.cell.settings.warmup.steps else None
        evaluated = await play(job.evaluation(warm_up, commit))
    result.reading = reading = reading_of(smoke, evaluated)
    if reading.verdict != "pass":
        result.status = reading.verdict
        result.notes.append("It has no baseline yet. Its first passing run becomes that.")
    elif why := unfit(result):
        result.status = "incomparable"
        result.notes.append(f"It has no baseline, and cannot become one: {why}.")
    else:
        result.reading = await to_thread(
            job.baselines.store, job.sweep.name, job.sweep_id, result, "first pass", warm_up
        )
        result.status = "new_baseline"
    result.next = None


async def _warm_up(job: Job, commit: str | None, play: Play) -> Path:
    """A smoke saves its last weights, so one without RL saves the warm-up."""
    only = {
        "train.steps": 0,
        "train.checkpoints_kept": 1,
        "eval.tasks": 1,
        "env.rev": job.evaluation(None, commit).env.rev,
    }
    run = await play(changed(job.smoke(), only))
    if not (folder := run.folder / "checkpoints" / "step-00000").is_dir():
        raise RunError(f"The warm-up in {run.folder} saved no weights.")
    return folder


def _comparison(job: Job, baseline: Baseline, reading: Reading, evaluated: StoredRun) -> Comparison:
    """Of the evals, with the smokes' checks and trend added."""
    old, found = baseline.reading, compare(baseline.run, evaluated, cells=job.cells, thresholds=job.sweep.thresholds)
    hashes = [run.config["pins"]["model"].get("weights_sha256") for run in (baseline.run, evaluated)]
    if old.model != reading.model or hashes[0] != hashes[1]:  # a drop would then be blamed on something else
        problem = "The model's weights are not the baseline's. If that is meant, use `rollproof baseline drop`."
        found = dataclasses.replace(found, changes={}, causes={}, changed_tasks=[], problems=[*found.problems, problem])
    return dataclasses.replace(
        found,
        checks=changed_checks(old.checks, reading.checks),
        baseline=dataclasses.replace(found.baseline, reward_after_training=old.trained_reward),
        candidate=dataclasses.replace(found.candidate, reward_after_training=reading.trained_reward),
        differences=[each for each in found.differences if each.key != "model.name"],  # where the warm-up was put
    )
