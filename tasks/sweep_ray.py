"""Cells on Ray. A job and its result are plain data, and all else passes through MLflow, so no disk is shared."""

import asyncio
import contextlib
import importlib.util
import logging
import os
import secrets
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollproof.concurrency import together
from rollproof.errors import ConfigError, RunError
from rollproof.paths import home
from rollproof.report.tracking.address import server
from rollproof.sweep.advancing import out_of_time, overdue
from rollproof.sweep.job import Job
from rollproof.sweep.progress import Progress
from rollproof.sweep.results import CellResult
from rollproof.sweep.settings import RaySettings
from tasks.policies import once
from tasks.sweep_workers import RunCell

GRACE_SECONDS = 60
"""After the deadline, for a worker to close its run. One that is still waiting for a node is then cancelled."""
_QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}


@once
async def on_worker(run_cell: RunCell, job: Job, directory: str) -> CellResult:
    if Path(directory).is_dir():  # relative paths start there
        os.chdir(directory)
    return out_of_time(job) if overdue(job) else await run_cell(job)


@dataclass(frozen=True)
class Cluster:
    settings: RaySettings
    runner: Any

    async def work(self, jobs: Sequence[Job], run_cell: RunCell, progress: Progress) -> None:
        await together(progress.attempt(job, lambda job: self._run(job, run_cell)) for job in jobs)

    async def _run(self, job: Job, run_cell: RunCell) -> CellResult:
        import ray
        from prefect_ray.context import remote_options

        cpus, gpus = self.settings.cpus, gpus_for(job)
        has = ray.cluster_resources()
        too_much = cpus > has.get("CPU", 0) or gpus > has.get("GPU", 0)
        if too_much and self.settings.address == "local":  # it cannot grow
            raise ConfigError(
                f"The cell asks for {cpus:g} CPUs and {gpus:g} GPUs, and this machine has "
                f"{has.get('CPU', 0):g} and {has.get('GPU', 0):g}. Change ray.cpus or ray.gpus."
            )
        with remote_options(num_cpus=cpus, num_gpus=gpus, max_calls=1, max_retries=0):  # a new process for each cell
            future = self.runner.submit(on_worker, {"run_cell": run_cell, "job": job, "directory": str(Path.cwd())})
        try:
            async with asyncio.timeout(job.deadline and job.deadline + GRACE_SECONDS - time.time()):
                state = await future.wrapped_future
        except TimeoutError:
            return out_of_time(job)
        finally:
            ray.cancel(future.wrapped_future, force=True)
        return await state.aresult()  # type: ignore[no-any-return]


def gpus_for(job: Job) -> float:
    asked, settings = job.sweep.ray.gpus, job.cell.settings
    return settings.train.ranks * (settings.hardware.device == "cuda") if asked is None else asked


@contextlib.contextmanager
def open_cluster(settings: RaySettings) -> Iterator[Cluster]:
    if not importlib.util.find_spec("prefect_ray"):
        raise ConfigError("ray.address needs the extra: pip install 'rollproof[ray]'.")
    local = settings.address == "local"
    if not (local or server()):
        raise ConfigError("A cluster's workers need a shared MLflow. Set MLFLOW_TRACKING_URI, here and on them.")
    with contextlib.ExitStack() as stack:
        stack.enter_context(_variables(_QUIET))
        yield Cluster(settings, _start_local(stack) if local else stack.enter_context(_runner(str(settings.address))))


def _start_local(stack: contextlib.ExitStack) -> Any:
    """Even with usage statistics off, Ray asks cloud metadata addresses unless its home holds a cluster's config."""
    # Not under TMPDIR: Ray's sockets go there, and their paths may hold only about 100 bytes.
    folder = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)
    scratch = Path(stack.enter_context(folder))
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
    }
    stack.enter_context(_variables(private | {"RAY_worker_niceness": "0"}))  # as a cell would run without Ray
    for_workers = {"HOME": str(Path.home()), "ROLLPROOF_HOME": str(home())}
    with _variables({"HOME": str(scratch)}):
        from ray._private import ray_constants

        if ray_constants.ENABLE_RAY_CLUSTER:  # it is read on import
            raise RunError("Ray was imported before the sweep began, so it would not stay on loopback.")
        no_tpu = {"TPU": 0}  # finding one also asks a metadata address
        options = {"include_dashboard": False, "resources": no_tpu, "_temp_dir": str(scratch)}
        return stack.enter_context(_runner("local", runtime_env={"env_vars": for_workers}, **options))


def _runner(address: str, **options: Any) -> Any:
    from prefect_ray import RayTaskRunner

    return RayTaskRunner(address, {"logging_level": logging.ERROR, **options})


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
