"""A run's record: its folder and its progress, closed properly whatever ends it. MLflow follows the folder."""

import asyncio
import contextlib
import dataclasses
import importlib.metadata
import os
import platform
import shlex
import time
import traceback
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from rich.console import RenderableType

from rollproof import load_run
from rollproof.checks.finding import Result
from rollproof.checks.verdict import Verdict, coverage, verdict_of
from rollproof.config import Settings
from rollproof.earlier_part import CONCLUSIONS, EarlierPart
from rollproof.errors import ConfigError
from rollproof.plan import title
from rollproof.report.junit import junit
from rollproof.report.terminal import Progress, Row, describe, print_summary, say
from rollproof.report.tracking.record import Record, Status, append_metrics, current_copy, open_metrics, write_summary
from rollproof.report.tracking.tracker import Tracker
from rollproof.run_folder import claim
from rollproof.store import FORMAT_VERSION
from rollproof.store.files import write_atomically

_PACKAGES = ("rollproof", "torch", "transformers", "peft", "pydantic-monty")
UPLOAD_SECONDS = 120
STOPPED_REPORT_SECONDS, STOPPED_UPLOAD_SECONDS = 3, 10


class Run:
    def __init__(self, settings: Settings, folder: Path, title: str) -> None:
        self.settings, self.folder = settings, folder
        self.title, self.progress = title, Progress()
        self.resources = contextlib.AsyncExitStack()
        """What must be stopped when the run ends."""
        self.rows: list[Row] = []
        self.uploaded = False
        """Once the run is closed, whether MLflow has all of it."""
        self.earlier = EarlierPart(folder)
        self._pins = dict(self.earlier.pins)
        self._metrics: dict[str, float] = {}
        self._seconds: dict[str, float] = defaultdict(float)
        self._closed = True

    def pin(self, name: str, facts: Mapping[str, Any]) -> None:
        """Record what a part of the run resolved to."""
        self.earlier.ensure_same(name, facts)
        self._pins[name] = dict(facts)
        config = yaml.safe_dump(self.settings.model_dump() | {"pins": self._pins}, sort_keys=False, allow_unicode=True)
        write_atomically(self.folder / "config.yaml", config.encode())

    def log(self, prefix: str, metrics: Mapping[str, float], step: int) -> None:
        named = {f"{prefix}/{name}": value for name, value in metrics.items()}
        self._metrics |= named
        append_metrics(self.folder, named, step)

    def report(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        """Publish a finished stage."""
        self.log(stage, metrics, step)
        name = f"step {step}" if stage == "train" else stage.replace("_", " ")
        self.rows.append((name, metrics))
        self.progress.say(f"{name}: {describe(metrics)}")

    @contextlib.contextmanager
    def timing(self, name: str) -> Iterator[None]:
        """Adds to `time/<name>`, in seconds."""
        started = time.monotonic()
        yield
        self._seconds[name] += time.monotonic() - started

    def conclude(
        self, results: Sequence[Result], extra: Mapping[str, Any] = {}, shown: Sequence[RenderableType] = ()
    ) -> Verdict:
        """`extra` goes into summary.json, and `shown` into the terminal's summary."""
        verdict, copy = verdict_of(results), current_copy(self.folder)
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
            "mlflow_run_id": copy and copy.run_id,
        }
        write_atomically(self.folder / "junit.xml", junit(self.title, results).encode())
        write_summary(self.folder, summary | dict(extra))
        footer = [f"Episodes, summary.json and junit.xml: {self.folder}", f"Report: {self.view_command}"]
        print_summary(self.title, results, self.rows, shown, footer)  # `close` adds MLflow's line, once it is true
        return verdict

    @property
    def view_command(self) -> str:
        return f"rollproof view {shlex.quote(str(self.folder))}"

    async def begin(self, tags: Mapping[str, str]) -> None:
        self.progress.say(f"{self.title} in {self.folder}")
        for name in CONCLUSIONS:  # of the part before a resume
            (self.folder / name).unlink(missing_ok=True)
        earlier = self.earlier.record
        self._record = Record(
            id=earlier.id if earlier else uuid.uuid4().hex,
            name=self.folder.name,
            experiment=self.settings.run.experiment,
            tags=(earlier.tags if earlier else {}) | dict(tags),
            status="RUNNING",
            started=earlier.started if earlier else time.time(),
        )
        self._record.write(self.folder)
        open_metrics(self.folder)
        self.pin("packages", {name: importlib.metadata.version(name) for name in _PACKAGES})
        self.pin("machine", {"system": platform.system(), "processor": platform.machine(), "cores": os.cpu_count()})
        self._tracker = await Tracker.start(self.folder, self.progress.say)
        self._closed = False

    async def close(self, status: Status = "FINISHED", refused: bool = False) -> None:
        """Stop the run's parts, write its report and let MLflow catch up. Only the first call does anything."""
        await self.resources.aclose()
        if self._closed:
            return
        self._closed, stopped, patience = True, status == "KILLED", STOPPED_UPLOAD_SECONDS
        quiet = refused and not (self.folder / "episodes").exists()
        try:
            if not (refused and self.earlier.restore()):
                self._record.status, self._record.ended = status, time.time()
                self._record.write(self.folder)
            if not quiet:
                await self._write_report(STOPPED_REPORT_SECONDS if stopped else None)
            if not stopped:
                patience = UPLOAD_SECONDS
        finally:
            self.uploaded, line = await self._tracker.finish(patience)
        if not quiet:
            say(line, stderr=status != "FINISHED")

    async def _write_report(self, seconds: float | None) -> None:
        def write() -> None:
            from rollproof.report.viewer import write_report

            write_report(load_run(self.folder))

        try:
            await asyncio.wait_for(asyncio.to_thread(write), seconds)
        except Exception as error:  # the verdict stands without it
            self.progress.say(f"report.html was not written ({error!r}). Try: {self.view_command}")


@contextlib.asynccontextmanager
async def open_run(settings: Settings, tags: Mapping[str, str]) -> AsyncIterator[Run]:
    with claim(settings) as folder:
        run = Run(settings, folder, title(settings))
        try:
            async with run.resources:
                names = {"flow": settings.flow, "env": settings.env.name, "harness": settings.harness.name}
                await run.begin({**names, **tags})
                yield run
        except BaseException as error:
            broke = isinstance(error, Exception)
            with contextlib.suppress(OSError):  # the first error is the one to report
                if broke:
                    (folder / "logs" / "error.log").write_text(traceback.format_exc(), errors="replace")
            with contextlib.suppress(OSError):
                await run.close("FAILED" if broke else "KILLED", refused=isinstance(error, ConfigError))
            raise
        await run.close()
