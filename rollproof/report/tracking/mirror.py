"""The one routine that brings MLflow up to date with a run's folder. It may be repeated, or killed at any point."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from rollproof.keys import flatten
from rollproof.report.terminal import printable
from rollproof.report.tracking import older
from rollproof.report.tracking.address import store_name
from rollproof.report.tracking.client import connect, key_for
from rollproof.report.tracking.record import METRICS, Copies, Copy, Record, read_metrics, write_summary
from rollproof.report.tracking.traces import Traces
from rollproof.store.stored_run import StoredRun

VALUE_CHARS = 6000
_ID_TAG = "rollproof_id"


class Mirror:
    """It knows what the store held when it was made, and what it has sent since. After an error, make a new one.

    A folder has one at a time, which `upload` sees to.
    """

    def __init__(self, folder: Path) -> None:
        if not (record := Record.read(folder)):
            (record := older.record_of(StoredRun(folder))).write(folder)
        self._folder, self._copies = folder, Copies.read(folder) or Copies()
        self._client, experiment_id = connect(record.experiment)
        known = self._copies.stores.get(store_name())
        run = _find(self._client, experiment_id, record, known) or self._client.create_run(
            experiment_id, int(record.started * 1000), {_ID_TAG: record.id}, _text(record.name)[:250]
        )
        self._id = run.info.run_id
        if not (known and known.run_id == self._id):
            known = self._copies.stores[store_name()] = Copy(experiment_id=run.info.experiment_id, run_id=self._id)
            self._copies.write(folder)
        self.copy, self.traces = known, Traces(self._client.tracking_uri, known)
        self._artifacts = get_artifact_repository(run.info.artifact_uri, self._client.tracking_uri)
        self._points: set[tuple[str, int, int | None]] = {
            (key, point.step, time)
            for key in run.data.metrics
            for point in self._client.get_metric_history(self._id, key)
            for time in (point.timestamp, None)  # a point that was worked out afterwards has no time to compare
        }
        self._mirrored: object = None

    def update(self, alive: bool, interrupted: Callable[[], bool] = lambda: False) -> None:
        """`alive` says that the run's process still exists."""
        run = StoredRun(self._folder)
        if run.summary and run.summary.get("mlflow_run_id") != self._id:
            write_summary(self._folder, run.summary | {"mlflow_run_id": self._id})
        files = _versions(self._folder)
        if (files, alive) == self._mirrored:
            return
        run, record = StoredRun(self._folder), Record.read(self._folder)
        assert record
        held = self._client.get_run(self._id)
        self._describe(run, record, held)
        self._log_metrics(run, record)
        status = "KILLED" if record.status == "RUNNING" and not alive else record.status
        if status != "FINISHED":  # ahead of the slow parts, for which a stopped run has little time
            self._set_status(status, record, held)
        self._upload(files)
        if status == "FINISHED":
            self._set_status(status, record, held)
        self.traces.update(run, record, {file: files[file] for file in run.files() if file in files}, interrupted)
        self._mirrored = None if interrupted() else (files, alive)

    def _describe(self, run: StoredRun, record: Record, held: Run) -> None:
        """A parameter cannot change, so a setting that differs after a resume becomes a tag."""
        settings, stored = _texts(dict(flatten(run.config))), held.data.params
        tags: dict[str, object] = {**record.tags, _ID_TAG: record.id, "run_dir": str(self._folder)}
        tags |= {f"changed.{key}": value for key, value in settings.items() if stored.get(key, value) != value}
        if run.summary:
            tags["verdict"] = run.summary["verdict"]
            tags |= {f"check.{check['name']}": check["status"] for check in run.summary["checks"]}
        texts = _texts(tags)
        self._client.log_batch(
            self._id,
            params=[Param(key, value) for key, value in settings.items() if key not in stored],
            tags=[RunTag(key, value) for key, value in texts.items() if held.data.tags.get(key) != value],
            synchronous=True,
        )
        for key in held.data.tags.keys() - texts.keys():
            if key == "verdict" or key.startswith(("check.", "changed.")):
                self._client.delete_tag(self._id, key)

    def _log_metrics(self, run: StoredRun, record: Record) -> None:
        points = read_metrics(self._folder) if (self._folder / METRICS).exists() else older.metrics_of(run)
        values = {(key_for(p.name, "/"), p.step, int(p.time * 1000) if p.time else None): p.value for p in points}
        new = [
            Metric(key, value, time or int(record.started * 1000), step)
            for (key, step, time), value in values.items()
            if (key, step, time) not in self._points
        ]
        self._client.log_batch(self._id, metrics=new, synchronous=True)
        self._points.update(values)

    def _set_status(self, status: str, record: Record, held: Run) -> None:
        ended = int((record.ended or _last_change(self._folder)) * 1000)
        if status == "RUNNING":
            if held.info.status != status:
                self._client.update_run(self._id, status)
        elif (held.info.status, held.info.end_time) != (status, ended):
            self._client.set_terminated(self._id, status, ended)

    def _upload(self, files: Mapping[Path, str]) -> None:
        wanted = {file.relative_to(self._folder).as_posix(): version for file, version in files.items()}
        uploaded = self.copy.files
        changed = [name for name, version in wanted.items() if uploaded.get(name) != version]
        uploaded |= dict.fromkeys(changed, "")
        self._copies.write(self._folder)
        for name in changed:
            self._artifacts.log_artifact(str(self._folder / name), name.rpartition("/")[0] or None)
            uploaded[name] = wanted[name]
            self._copies.write(self._folder)
        for name in uploaded.keys() - wanted.keys():
            self._artifacts.delete_artifacts(name)
            del uploaded[name]
            self._copies.write(self._folder)


def _find(client: MlflowClient, experiment_id: str, record: Record, known: Copy | None) -> Run | None:
    """An older folder's id is that of its first MLflow run. The tag finds a run whose id never got to the folder."""
    try:
        run = client.get_run(known.run_id if known else record.id)
        if run.info.lifecycle_stage == "active":
            return run
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
    return next(iter(client.search_runs([experiment_id], f"tags.{_ID_TAG} = '{record.id}'")), None)


def _versions(folder: Path) -> dict[Path, str]:
    """Of the files that become artifacts. Dot files are drafts, and a link may lead out of the folder."""
    versions = {}
    for file in sorted(folder.rglob("*")):
        parts = file.relative_to(folder).parts
        hidden = parts[0] in ("logs", "checkpoints", Copies.FILE) or any(part.startswith(".") for part in parts)
        if not hidden and file.is_file() and not file.is_symlink():
            facts = file.stat()
            versions[file] = f"{facts.st_size}-{facts.st_mtime_ns}"
    return versions


def _last_change(folder: Path) -> float:
    return max(file.stat().st_mtime for file in _versions(folder))


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {key_for(key): _text(value) for key, value in values.items()}


def _text(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return printable(text[:VALUE_CHARS])
