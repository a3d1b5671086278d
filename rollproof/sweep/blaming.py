"""An alarm's last stage: the commit that caused it. Each commit is tried for that alarm's own symptom."""

from asyncio import to_thread
from typing import Literal

from rollproof import audit
from rollproof.bisect.symptoms import Crossing, Failing, Symptom
from rollproof.bisect.trials import bisect
from rollproof.config import Settings
from rollproof.errors import ConfigError
from rollproof.subruns import Play, changed, reason
from rollproof.sweep.job import Job
from rollproof.sweep.readings import content, means_of
from rollproof.sweep.results import CellResult


async def blame(job: Job, result: CellResult, play: Play) -> None:
    assert result.baseline and result.reading
    old, new = (await to_thread(job.baselines.load, result.baseline)).reading, result.reading
    if content(old.pin) == content(new.pin):
        result.notes.append("The environment's pin has not moved, so no commit of it is at fault.")
    elif not (old.commit and new.commit):
        result.notes.append("The environment changed, but not from one commit to another, so it was not bisected.")
    elif job.sweep.bisect:
        evaluation = job.evaluation(await to_thread(job.baselines.warm_up, old), new.commit)
        settings, symptom = _test_of(job, result, evaluation)
        try:
            result.bisection = await bisect(settings, old.commit, new.commit, symptom, play)
        except ConfigError as error:  # history was rewritten, the pin moved back, or only a dependency moved
            result.notes.append(f"It was not bisected: {reason(error)}")
    result.next = None


def _test_of(job: Job, result: CellResult, evaluation: Settings) -> tuple[Settings, Symptom]:
    """The cheapest run that shows the symptom. All but the commit is the candidate's."""
    first, rerun = result.first, result.rerun
    assert first and result.reading
    if rerun:
        evaluation = changed(evaluation, {"run.seed": job.fresh_seed})
        twice = [metric for metric in first.regressions if metric in rerun.regressions]
        if rerun.started_failing and not twice:
            return evaluation, Failing("evaluate", rerun.started_failing)
        metric = (twice or first.regressions)[0]
        change = rerun.changes.get(metric, first.changes[metric])
        halfway = (change.baseline + change.candidate) / 2
        side: Literal["below", "above"] = "below" if metric == "reward" else "above"
        return evaluation, Crossing(metric, side, halfway, lambda run, name: means_of(run).get(name))
    if not (checks := [name for name in first.started_failing if name in result.reading.smoke_failures]):
        return evaluation, Failing("evaluate", first.started_failing)
    if audited := [name for name in checks if name in audit.NAMES]:
        return changed(job.smoke(), {"flow": "audit"}), Failing("audit", audited)
    return job.smoke(), Failing("smoke", checks)
