"""A sweep under way: its folder, what each cell still needs, and what it leaves behind however it ends."""

import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from rollproof import pins
from rollproof.errors import ConfigError, RunError
from rollproof.report.terminal import say
from rollproof.report.tracking.address import store_name
from rollproof.report.tracking.client import digest
from rollproof.store.files import write_atomically
from rollproof.sweep import tracking, wording
from rollproof.sweep.advancing import broken, out_of_time, overdue
from rollproof.sweep.cell import Cell
from rollproof.sweep.folder import folder_for, new_id, stored_result
from rollproof.sweep.job import Job
from rollproof.sweep.page import page
from rollproof.sweep.results import RESULT, CellResult, Stage, SweepResult
from rollproof.sweep.settings import SweepSettings

INTERRUPTED = "The sweep was stopped before this was finished."


class Progress:
    def __init__(self, settings: SweepSettings, cells: Sequence[Cell], folder: Path) -> None:
        self.settings, self.folder, self._cells = settings, folder, {cell.name: cell for cell in cells}
        self._deadline = settings.deadline_hours and time.time() + settings.deadline_hours * 3600
        self.result = stored_result(folder) or self._begin()
        if left_out := [cell.name for cell in self.result.cells if cell.name not in self._cells]:
            raise ConfigError(
                f"The sweep in {folder} has cells that this command leaves out, so their results would be lost: "
                f"{'; '.join(left_out)}. Resume it with the overrides that started it, or start a new sweep."
            )
        kept = {(cell.name, cell.fingerprint): cell for cell in self.result.cells}
        fresh = (CellResult(name=c.name, place=c.place, key=c.key, fingerprint=self._fingerprint(c)) for c in cells)
        self.result.cells = [kept.get((cell.name, cell.fingerprint), cell) for cell in fresh]
        self._save()

    def waves(self, stage: Stage) -> list[list[Job]]:
        """The jobs of a wave may run side by side. Cells that share a baseline take turns, so the first makes it."""
        due = [cell for cell in self.result.cells if cell.next == stage]
        suspects = [c for c in self.result.cells if c.first and c.first.regressions and not c.first.started_failing]
        waves: dict[int, list[Job]] = defaultdict(list)
        for index, cell in enumerate(due):
            turn = sum(other.key == cell.key for other in due[:index]) if stage == "measure" else 0
            waves[turn].append(self._job(cell, len(self._cells) if stage == "measure" else len(suspects)))
        # One that was interrupted may be what killed the sweep.
        return [sorted(jobs, key=lambda job: job.result.problem == INTERRUPTED) for jobs in waves.values()]

    async def attempt(self, job: Job, run: Callable[[Job], Awaitable[CellResult]]) -> None:
        """Whatever breaks a cell, the others go on."""
        self._put(job.result.model_copy(update={"problem": INTERRUPTED}))
        try:
            cell = out_of_time(job) if overdue(job) else await run(job)
        except Exception as error:
            cell = broken(job, error)
        self._put(cell)
        say(f"sweep: {cell.name}: {wording.label(cell.status)}. {wording.gist(cell)}")

    def close(self, status: str) -> None:
        """The folder has the result even if MLflow has gone."""
        with _or_say("Trends are left out"):
            self.result.trends = tracking.trends(self.result)
        self._save()
        write_atomically(self.folder / "report.html", page(self.result).encode())
        write_atomically(self.folder / "summary.md", wording.as_markdown(self.result).encode())
        with _or_say("MLflow did not get the result, which run.resume=true sends again"):
            files = [self.folder / name for name in (RESULT, "report.html", "summary.md")]
            tracking.publish(self.result, files, status)

    def _begin(self) -> SweepResult:
        name, experiment = self.settings.name, self.settings.experiment
        sweep_id = new_id(name) if self.settings.dir else self.folder.name
        experiment_id, run_id = tracking.open_sweep(experiment, name, sweep_id)
        ids = {"id": sweep_id, "experiment_id": experiment_id, "mlflow_run_id": run_id, "store": store_name()}
        return SweepResult(**ids, name=name, experiment=experiment, started=time.time(), cells=[])

    def _job(self, cell: CellResult, cells: int) -> Job:
        return Job(
            sweep=self.settings,
            sweep_id=self.result.id,
            mlflow_run_id=self.result.mlflow_run_id,
            store=self.result.store,
            cell=self._cells[cell.name],
            result=cell,
            cells=cells,
            deadline=self._deadline,
        )

    def _fingerprint(self, cell: Cell) -> str:
        judged_by = self.settings.model_dump(include={"thresholds", "trend_tasks"})
        try:
            return digest(judged_by, cell.settings.model_dump(), pins.resolve(cell.settings.env).describe())
        except ConfigError, RunError:  # its run says why
            return secrets.token_hex(16)

    def _put(self, cell: CellResult) -> None:
        self.result.cells = [cell if other.name == cell.name else other for other in self.result.cells]
        self._save()

    def _save(self) -> None:
        write_atomically(self.folder / RESULT, self.result.model_dump_json(indent=2).encode())


@contextlib.contextmanager
def open_sweep(settings: SweepSettings, cells: Sequence[Cell]) -> Iterator[Progress]:
    folder = folder_for(settings)
    try:
        lock = FileLock(folder / ".lock", blocking=False).acquire()
    except Timeout:
        raise ConfigError(f"{folder} belongs to a sweep that is still going.") from None
    except OSError as error:
        raise ConfigError(f"run.dir={folder} cannot be used: {error.strerror}.") from None
    with lock:
        progress = Progress(settings, cells, folder)
        say(f"sweep={settings.name}: {len(cells)} cells, in {folder}")
        try:
            yield progress
        except BaseException as error:
            progress.close("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        progress.close("FINISHED")


@contextlib.contextmanager
def _or_say(consequence: str) -> Iterator[None]:
    try:
        yield
    except RunError as error:
        say(f"{consequence}. {error}")
