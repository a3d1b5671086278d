"""A run's record: its folder, its MLflow run and its progress, closed properly whatever ends it."""

import contextlib
import dataclasses
import importlib.metadata
import secrets
import shutil
import time
import traceback
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import to_json

from rollproof.checks.finding import Result
from rollproof.checks.verdict import Verdict, coverage, verdict_of
from rollproof.config import Settings
from rollproof.episode import Episode
from rollproof.errors import ConfigError, RunError
from rollproof.paths import home
from rollproof.plan import check_run_folder, title
from rollproof.report.junit import junit
from rollproof.report.terminal import Progress, Row, describe, print_summary
from rollproof.report.tracking import Tracker
from rollproof.store import FORMAT_VERSION
from rollproof.store.batch import Batch
from rollproof.store.files import write_atomically

_PACKAGES = ("rollproof", "torch", "transformers", "peft", "pydantic-monty")


class Run:
    def __init__(self, settings: Settings, folder: Path, tracker: Tracker, title: str) -> None:
        self.settings, self.folder, self.tracker = settings, folder, tracker
        self.title, self.progress = title, Progress()
        self.resources = contextlib.AsyncExitStack()
        """What must be stopped when the run ends."""
        self._pins: dict[str, Any] = {}
        self._metrics: dict[str, float] = {}
        self._rows: list[Row] = []
        self._seconds: dict[str, float] = defaultdict(float)

    def pin(self, name: str, facts: Mapping[str, Any]) -> None:
        """Record what a part of the run resolved to."""
        self._pins[name] = dict(facts)
        config = self.settings.model_dump() | {"pins": self._pins}
        self._publish("config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        self.tracker.log_parameters({"pins": {name: facts}})

    def log(self, prefix: str, metrics: Mapping[str, float], step: int) -> None:
        named = {f"{prefix}/{name}": value for name, value in metrics.items()}
        self._metrics |= named
        self.tracker.log_metrics(named, step)

    def report(self, batch: Batch[Episode], metrics: Mapping[str, float]) -> None:
        """Publish a finished stage."""
        self.log(batch.stage, metrics, batch.step)
        self.tracker.log_files(batch.files)
        name = f"step {batch.step}" if batch.stage == "train" else batch.stage.replace("_", " ")
        self._rows.append((name, metrics))
        self.progress.say(f"{name}: {describe(metrics)}")

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Adds to `time/<name>`, in seconds."""
        started = time.monotonic()
        yield
        self._seconds[name] += time.monotonic() - started

    def conclude(self, results: Sequence[Result]) -> Verdict:
        verdict = verdict_of(results)
        self.log("time", {**self._seconds, "total": self.progress.seconds}, 0)
        summary = {
            "format_version": FORMAT_VERSION,
            "verdict": verdict,
            "coverage": coverage(results),
            "checks": [
                {"name": r.name, "scope": r.scope, "detail": r.finding.detail, **dataclasses.asdict(r.finding)}
                for r in results
            ],
            "metrics": self._metrics,
            "mlflow_run_id": self.tracker.run_id,
        }
        self._publish("junit.xml", junit(self.title, results))
        self.tracker.log_tags({"verdict": verdict} | {f"check.{r.name}": r.finding.status for r in results})
        self._publish("summary.json", to_json(summary, indent=2, inf_nan_mode="null", fallback=float).decode())
        print_summary(self.title, results, self._rows, self.folder, self.tracker.run_id, self.tracker.local_uri)
        return verdict

    def _publish(self, name: str, text: str) -> None:
        write_atomically(self.folder / name, text.encode())
        self.tracker.log_files([self.folder / name])


@contextlib.asynccontextmanager
async def open_run(settings: Settings, tags: Mapping[str, str], flow: str = "smoke") -> AsyncIterator[Run]:
    folder = _claim_folder(settings)
    try:
        tracker = Tracker(settings.run.experiment, folder.name, folder)
    except BaseException:
        _release_folder(folder)
        raise
    run = Run(settings, folder, tracker, title(settings, flow))
    try:
        async with run.resources:
            run.progress.say(f"{run.title} in {folder}")
            tracker.log_parameters(settings.model_dump())
            tracker.log_tags(
                {
                    "flow": flow,
                    "env": settings.env.name,
                    "harness": settings.harness.name,
                    "run_dir": str(folder),
                    **tags,
                }
            )
            run.pin("packages", {name: importlib.metadata.version(name) for name in _PACKAGES})
            yield run
    except BaseException as error:
        stopped = not isinstance(error, Exception)
        with contextlib.suppress(RunError, OSError):  # the first error is the one to report
            tracker.close("KILLED" if stopped else "FAILED")
            tracker.log_files(sorted(folder.glob("episodes/*/*.parquet")))
        if isinstance(error, ConfigError) and not (folder / "episodes").exists():
            _release_folder(folder)
        elif not stopped:
            with contextlib.suppress(OSError):
                (folder / "logs" / "error.log").write_text(traceback.format_exc())
        raise
    tracker.close("FINISHED")


def _claim_folder(settings: Settings) -> Path:
    check_run_folder(settings)
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    folder = Path(settings.run.dir).expanduser().resolve() if settings.run.dir else home() / "runs" / name
    try:
        (folder / "logs").mkdir(parents=True)  # of two runs that race for a folder, one fails here
    except OSError as error:
        raise ConfigError(f"run.dir={folder} cannot be used: {error.strerror}.") from None
    return folder


def _release_folder(folder: Path) -> None:
    """Nothing ran, so the corrected command may use the same `run.dir`."""
    shutil.rmtree(folder / "logs")
    (folder / "config.yaml").unlink(missing_ok=True)
