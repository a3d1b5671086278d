"""Sweeps in MLflow: a run for each, with its cells' runs nested in it."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Run, RunTag

from rollproof.errors import ConfigError, RunError, suggest
from rollproof.paths import home
from rollproof.report.tracking.address import store_name
from rollproof.report.tracking.client import connect, digest
from rollproof.report.tracking.record import Record, current_copy
from rollproof.subruns import reason
from rollproof.sweep.cell import PIN_KEYS
from rollproof.sweep.results import RESULT, CellResult, Earlier, SweepResult

TREND_SWEEPS = 30


@contextlib.contextmanager
def mlflow(experiment: str) -> Iterator[tuple[MlflowClient, str]]:
    """The client and the experiment's id. MLflow lets through the errors of each database and artifact store."""
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    try:
        yield connect(experiment)
    except ConfigError, RunError:
        raise
    except Exception as error:
        raise RunError(f"Sweeps and baselines are kept in MLflow, and {store_name()} failed: {reason(error)}") from None


def newest(client: MlflowClient, experiment_id: str, condition: str, count: int = 1) -> list[Run]:
    order = ["attributes.start_time DESC"]
    return list(client.search_runs([experiment_id], condition, max_results=count, order_by=order))


def download(client: MlflowClient, run_id: str, path: str) -> Path:
    """For artifacts that never change. Each is fetched once, and is either whole or absent."""
    target = home() / "baselines" / run_id / path
    with FileLock(target.parent / ".lock"):
        if not target.exists():
            with tempfile.TemporaryDirectory(dir=target.parent) as aside:
                fetched = Path(client.download_artifacts(run_id, path, aside))
                fetched.replace(target)
    return target


def open_sweep(experiment: str, name: str, sweep_id: str) -> tuple[str, str]:
    """The ids of the experiment and of a new run."""
    with mlflow(experiment) as (client, experiment_id):
        tags = {"flow": "sweep", "sweep": name, "sweep_key": digest(name), "sweep_id": sweep_id}
        return experiment_id, client.create_run(experiment_id, tags=tags, run_name=sweep_id).info.run_id


def nest(folder: Path, tags: Mapping[str, str]) -> None:
    """Of a run that is over. The folder gets the tags too, so that `rollproof upload` keeps them."""
    if not (record := Record.read(folder)):
        return
    record.tags |= tags
    record.write(folder)
    if copy := current_copy(folder):
        with contextlib.suppress(RunError), mlflow(record.experiment) as (client, _):  # as for any run's mirror
            client.log_batch(copy.run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)


def publish(result: SweepResult, files: list[Path], status: str) -> None:
    metrics, tags = [], [RunTag("verdict", result.verdict)]
    for cell in result.cells:
        tags += [RunTag(f"cell.{_slot(cell)}.name", cell.name), RunTag(f"cell.{_slot(cell)}.status", cell.status)]
        point = _point(result, cell).model_dump(include={"reward", "trained_reward"}, exclude_none=True)
        metrics += [Metric(f"{_slot(cell)}/{name}", value, int(time.time() * 1000), 0) for name, value in point.items()]
    with mlflow(result.experiment) as (client, _):
        client.log_batch(result.mlflow_run_id, metrics=metrics, tags=tags, synchronous=True)
        for file in files:
            client.log_artifact(result.mlflow_run_id, str(file))
        client.set_terminated(result.mlflow_run_id, status)


def trends(result: SweepResult) -> dict[str, list[Earlier]]:
    with mlflow(result.experiment) as (client, experiment_id):
        runs = newest(client, experiment_id, f"tags.sweep_key = '{digest(result.name)}'", TREND_SWEEPS)
    earlier = [run for run in reversed(runs) if run.info.run_id != result.mlflow_run_id]
    return {
        cell.name: [*filter(None, (_earlier(run, _slot(cell)) for run in earlier)), _point(result, cell)]
        for cell in result.cells
    }


def find_sweep(experiment: str, name: str) -> SweepResult:
    """By its id, or the latest of that name."""
    with mlflow(experiment) as (client, experiment_id):
        runs = newest(client, experiment_id, "tags.flow = 'sweep' and tags.verdict != ''", 1000)
        for run in runs:
            if name in (run.data.tags["sweep"], run.data.tags["sweep_id"]):
                return SweepResult.model_validate_json(read(client, run.info.run_id, RESULT))
    hint = suggest(name, {run.data.tags["sweep"] for run in runs})
    raise ConfigError(f"The experiment {experiment} of {store_name()} has no finished sweep {name}. {hint}")


def read(client: MlflowClient, run_id: str, path: str) -> bytes:
    with tempfile.TemporaryDirectory() as aside:
        return Path(client.download_artifacts(run_id, path, aside)).read_bytes()


def _slot(cell: CellResult) -> str:
    """Cells that share a baseline differ in their pins."""
    return digest(cell.key, sorted((key, value) for key, value in cell.place.items() if key in PIN_KEYS))[:12]


def _point(result: SweepResult, cell: CellResult) -> Earlier:
    reading = cell.reading
    reward, trained = (reading.means.get("reward"), reading.trained_reward) if reading else (None, None)
    return Earlier(started=result.started, status=cell.status, reward=reward, trained_reward=trained)


def _earlier(run: Any, slot: str) -> Earlier | None:
    if (status := run.data.tags.get(f"cell.{slot}.status")) is None:
        return None
    values = {name: run.data.metrics.get(f"{slot}/{name}") for name in ("reward", "trained_reward")}
    return Earlier(started=run.info.start_time / 1000, status=status, **values)
