"""Baselines, each an MLflow run with its own copy of the eval. A cell's newest counts, and the older ones stay."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run

from rollproof.errors import ConfigError
from rollproof.regression.side import Side
from rollproof.store.stored_run import StoredRun
from rollproof.sweep.results import CellResult, Reading, RunLink
from rollproof.sweep.tracking import download, mlflow, newest, read

_READING, _EVAL, _WARM_UP = "baseline.json", "eval", "warm-up"
_COMPARED = ("config.yaml", "summary.json", "episodes/eval")
_MOST = 50_000


@dataclass(frozen=True)
class Baseline:
    reading: Reading
    run: StoredRun


@dataclass(frozen=True)
class Baselines:
    experiment: str

    def current(self, key: str) -> str | None:
        with mlflow(self.experiment) as (client, experiment_id):
            return next((run.info.run_id for run in newest(client, experiment_id, f"tags.baseline = '{key}'")), None)

    def load(self, run_id: str) -> Baseline:
        with mlflow(self.experiment) as (client, _):
            reading = Reading.model_validate_json(read(client, run_id, _READING))
            return Baseline(reading, StoredRun(download(client, run_id, _EVAL)))

    def warm_up(self, reading: Reading) -> Path | None:
        with mlflow(self.experiment) as (client, _):
            return download(client, reading.warm_up, _WARM_UP) if reading.warm_up else None

    def ensure_storable(self, cell: CellResult) -> None:
        assert cell.reading and cell.reading.eval
        with mlflow(self.experiment) as (client, _), tempfile.TemporaryDirectory() as aside:
            _evaluated(client, cell.reading.eval, Path(aside))

    def store(self, sweep: str, sweep_id: str, cell: CellResult, how: str, warm_up: Path | None = None) -> Reading:
        """The tag that finds a baseline is set last, so half of one is never used."""
        assert cell.reading and cell.reading.eval
        with mlflow(self.experiment) as (client, experiment_id), tempfile.TemporaryDirectory() as aside:
            folder = _evaluated(client, cell.reading.eval, Path(aside))
            tags = {"sweep": sweep, "sweep_id": sweep_id, "cell": cell.name, "by": how}
            run_id = client.create_run(experiment_id, tags=tags, run_name=f"baseline {cell.name}"[:250]).info.run_id
            for name in _COMPARED:
                log = client.log_artifacts if (folder / name).is_dir() else client.log_artifact
                log(run_id, str(folder / name), f"{_EVAL}/{name}" if (folder / name).is_dir() else _EVAL)
            for file in filter(Path.is_file, warm_up.iterdir()) if warm_up else ():
                client.log_artifact(run_id, str(file), _WARM_UP)
            reading = cell.reading.model_copy(update={"warm_up": run_id} if warm_up else {})
            client.log_text(run_id, reading.model_dump_json(indent=2), _READING)
            client.set_tag(run_id, "pin", reading.commit or reading.pin.get("requirement") or "no commit")
            for name, mean in reading.means.items():
                client.log_metric(run_id, name, mean)
            client.set_terminated(run_id)
            client.set_tag(run_id, "baseline", cell.key)
        return reading

    def listed(self) -> Iterator[Run]:
        """Each cell's current one."""
        with mlflow(self.experiment) as (client, experiment_id):
            runs = newest(client, experiment_id, "tags.baseline != ''", _MOST)
        yield from {run.data.tags["baseline"]: run for run in reversed(runs)}.values()

    def drop(self, key: str) -> None:
        """MLflow keeps deleted runs until `mlflow gc`."""
        with mlflow(self.experiment) as (client, experiment_id):
            for run in reversed(newest(client, experiment_id, f"tags.baseline = '{key}'", _MOST)):
                client.delete_run(run.info.run_id)


def unfit(cell: CellResult) -> str | None:
    """Why this cell's result cannot be a baseline."""
    if not cell.reading:
        return "it has no result"
    if "worktree" in cell.reading.pin:
        return "env.rev=worktree is no pin that could be run again"
    if cell.reading.verdict == "fail":
        failed = [name for name, status in cell.reading.checks.items() if status == "fail"]
        return f"it fails {', '.join(failed)}. Mend that, or waive it with checks.waive"
    return None if cell.reading.eval else "its smoke did not pass, so it was not evaluated"


def _evaluated(client: MlflowClient, link: RunLink, aside: Path) -> Path:
    """The run's folder if it is on this machine, and else MLflow's copy of what is compared."""
    folder = Path(link.folder)
    if not (folder / "summary.json").exists():
        if not link.mlflow_run_id:
            raise ConfigError(f"{folder} is neither on this machine nor in MLflow. Use `rollproof upload` on it.")
        folder = aside
        for name in _COMPARED:
            client.download_artifacts(link.mlflow_run_id, name, str(aside))
    for problem in Side(StoredRun(folder), None).problems():
        raise ConfigError(f"{link.folder} cannot be a baseline: it {problem}")
    return folder
