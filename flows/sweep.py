"""Run a matrix, and compare each cell with its baseline: `python -m flows.sweep sweep=nightly`."""

if __name__ == "__main__":
    # Ahead of the imports, so that a bad config or a dry run is answered without loading torch, MLflow or Prefect.
    from flows.launch.command import main

    main("sweep")

import functools
from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from flows.launch.subflow import play
from flows.launch.sweeps import cells_of
from rollproof.sweep.advancing import advance
from rollproof.sweep.job import Job
from rollproof.sweep.progress import open_sweep
from rollproof.sweep.results import VERDICTS, CellResult
from rollproof.sweep.settings import SweepSettings
from rollproof.sweep.wording import gist, headline, label
from tasks.sweep import announce, notify
from tasks.sweep_workers import open_workers


@flow(persist_result=False, flow_run_name="{settings.name}")
async def sweep(settings: SweepSettings) -> State[Any]:
    try:
        with open_sweep(settings, cells_of(settings)) as progress, open_workers(progress, run_cell) as work:
            for stage in ("measure", "confirm", "bisect"):
                for jobs in progress.waves(stage):
                    await work(jobs)
    except Exception as error:  # at night, silence would read as a pass
        await notify(settings, f"Broke: sweep={settings.name}", error)
        raise
    await announce(progress)
    state = Completed if progress.result.verdict == "pass" else Failed
    return state(name=progress.result.verdict.capitalize(), message=headline(progress.result))


@flow(persist_result=False, flow_run_name=lambda: "{0.cell.name} · {0.result.next}".format(flow_run.parameters["job"]))
async def cell(job: Job) -> State[Any]:
    tags = {"mlflow.parentRunId": job.mlflow_run_id, "sweep": job.sweep.name, "cell": job.cell.name}
    result = await advance(job, functools.partial(play, tags=tags | {"stage": str(job.result.next)}))
    state = Completed if VERDICTS[result.status] == "pass" else Failed
    return state(name=label(result.status).capitalize(), message=gist(result), data=result)


async def run_cell(job: Job) -> CellResult:
    state: Any = await cell(job, return_state=True)
    result = getattr(state.data, "result", None)  # Prefect gives no other way to the data of a failed state
    return result if isinstance(result, CellResult) else await state.aresult()
