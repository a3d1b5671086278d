"""Where a sweep's cells run: in this process, one after another, or on Ray."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence

from rollproof.sweep.job import Job
from rollproof.sweep.progress import Progress
from rollproof.sweep.results import CellResult

RunCell = Callable[[Job], Awaitable[CellResult]]
Work = Callable[[Sequence[Job]], Awaitable[None]]


@contextlib.contextmanager
def open_workers(progress: Progress, run_cell: RunCell) -> Iterator[Work]:
    async def in_turn(jobs: Sequence[Job]) -> None:
        for job in jobs:
            await progress.attempt(job, run_cell)

    if progress.settings.ray.address is None:
        yield in_turn
    else:
        from tasks.sweep_ray import open_cluster

        with open_cluster(progress.settings.ray) as cluster:
            yield lambda jobs: cluster.work(jobs, run_cell, progress)
