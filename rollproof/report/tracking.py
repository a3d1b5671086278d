"""The run's copy in MLflow."""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from rollproof.errors import RunError
from rollproof.keys import flatten, plain_name
from rollproof.paths import home


class Tracker:
    def __init__(self, experiment: str, run_name: str, folder: Path) -> None:
        self._folder = folder
        server = os.environ.get("MLFLOW_TRACKING_URI")
        local = home() / "mlflow"
        local.mkdir(parents=True, exist_ok=True)
        self.local_uri = None if server else f"sqlite:///{local / 'mlflow.db'}"
        # Two first runs would both create the tables and the experiment.
        with FileLock(local / "create.lock"), _reporting():
            self._client = MlflowClient(server or self.local_uri)
            found = self._client.get_experiment_by_name(experiment)
            artifacts = None if server else (local / "artifacts").as_uri()
            experiment_id = found.experiment_id if found else self._client.create_experiment(experiment, artifacts)
            self.run_id: str = self._client.create_run(experiment_id, run_name=run_name).info.run_id

    def log_parameters(self, parameters: Mapping[str, Any]) -> None:
        texts = {
            ".".join(map(plain_name, key.split("."))): value if isinstance(value, str) else json.dumps(value)
            for key, value in flatten(parameters)
        }
        with _reporting():
            self._client.log_batch(self.run_id, params=[Param(*pair) for pair in texts.items()])

    def log_tags(self, tags: Mapping[str, str]) -> None:
        with _reporting():
            self._client.log_batch(self.run_id, tags=[RunTag(*pair) for pair in tags.items()])

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        now = int(time.time() * 1000)
        with _reporting():
            self._client.log_batch(
                self.run_id, metrics=[Metric(key, value, now, step) for key, value in metrics.items()]
            )

    def log_files(self, files: Iterable[Path]) -> None:
        """Artifacts mirror the run's folder."""
        with _reporting():
            for file in files:
                parent = file.parent.relative_to(self._folder)
                self._client.log_artifact(self.run_id, str(file), parent.as_posix() if parent.parts else None)

    def close(self, status: Literal["FINISHED", "FAILED", "KILLED"]) -> None:
        with _reporting():
            self._client.set_terminated(self.run_id, status)


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise RunError(f"MLflow failed: {error.message}") from error
