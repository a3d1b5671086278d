"""Takes a cell through its next stage. Whatever goes wrong there ends up in its result, and stops no other cell."""

import asyncio
import time

from rollproof.errors import RunError
from rollproof.report.tracking.address import store_name
from rollproof.subruns import Play, reason
from rollproof.sweep.blaming import blame
from rollproof.sweep.confirming import confirm
from rollproof.sweep.job import Job
from rollproof.sweep.measuring import measure
from rollproof.sweep.results import CellResult, Status

_STAGES = {"measure": measure, "confirm": confirm, "bisect": blame}
_UNFINISHED: dict[str | None, tuple[Status, str]] = {
    "measure": ("not_run", "its runs were"),
    "confirm": ("suspect", "its rerun on a fresh seed was"),
    "bisect": ("alarm", "its bisection was"),
}


async def advance(job: Job, play: Play) -> CellResult:
    assert job.result.next
    result = job.result.model_copy(update={"problem": ""}, deep=True)
    clock = asyncio.timeout(job.deadline and job.deadline - time.time())
    try:
        if store_name() != job.store:
            raise RunError(f"This worker's MLflow is {store_name()}. Set MLFLOW_TRACKING_URI on it to {job.store}.")
        async with clock:
            await _STAGES[job.result.next](job, result, play)
    except (Exception, SystemExit) as error:
        return out_of_time(job) if clock.expired() else broken(job, error)
    return result


def overdue(job: Job) -> bool:
    return job.deadline is not None and time.time() >= job.deadline


def out_of_time(job: Job) -> CellResult:
    status, work = _UNFINISHED[job.result.next]
    return job.result.model_copy(update={"status": status, "problem": f"The deadline came before {work} finished."})


def broken(job: Job, error: BaseException) -> CellResult:
    """An alarm stands without its bisection."""
    if job.result.next == "bisect":
        return job.result.model_copy(update={"problem": f"Its bisection broke: {reason(error)}"})
    return job.result.model_copy(update={"status": "broke", "problem": reason(error)})
