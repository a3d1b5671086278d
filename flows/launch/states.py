"""A run as Prefect shows it: its name, its summary, and its verdict as a state. Only `pass` completes it."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import PurePath
from typing import Any

from prefect import State
from prefect.runtime import flow_run
from prefect.states import Completed, Failed

from rollproof import load_run
from rollproof.checks.verdict import Verdict
from rollproof.config import Settings
from rollproof.errors import ConfigError, RunError
from rollproof.report.markdown import code, markdown_summary, text
from rollproof.report.tracking.address import fit_to_show, run_page, ui_command
from rollproof.report.tracking.record import current_copy
from rollproof.report.tracking.tracker import upload_command
from rollproof.run import Run, open_run
from tasks.artifacts import show_in_prefect

_LAST_LINES = 40


def run_name() -> str:
    """For `@flow(flow_run_name=...)`, on a flow that takes `settings`."""
    settings = flow_run.parameters["settings"]
    model = "" if settings.flow == "audit" else PurePath(settings.model.name).name
    return " · ".join(filter(None, [settings.env.name, settings.harness.name, model]))


@contextlib.asynccontextmanager
async def open_flow_run(settings: Settings) -> AsyncIterator[Run]:
    """A run that ends without a verdict says why, where its summary would have been."""
    async with open_run(settings, {"prefect_flow_run_id": str(flow_run.id)}) as run:
        try:
            yield run
        except Exception as error:
            await show_in_prefect(_why(run, error), "summary", "There is no verdict.")
            raise


async def outcome(run: Run, verdict: Verdict) -> State[Any]:
    """The flow's last act. It closes the run first, so that the summary links only to what exists."""
    await run.close()
    summary = markdown_summary(run.title, load_run(run.folder).summary or {}, run.rows, _links(run))
    await show_in_prefect(summary, "summary", f"The verdict is {verdict}.")
    state = Completed if verdict == "pass" else Failed
    return state(name=verdict.capitalize(), message=f"The verdict is {verdict}.")


def _why(run: Run, error: Exception) -> str:
    said = str(error) if isinstance(error, ConfigError | RunError) else f"{type(error).__name__}: {error}"
    first, *rest = fit_to_show(said).splitlines() or [""]
    lines = [text(line) for line in (run.title, first, *rest[-_LAST_LINES:]) if line.strip()]
    if isinstance(error, ConfigError):
        return "\n\n".join(["# Bad configuration", *lines])
    return "\n\n".join(["# Broke", *lines, f"Traceback: {code(str(run.folder / 'logs' / 'error.log'))}"])


def _links(run: Run) -> list[str]:
    """A web page cannot link to a local file, so without a UI to serve them these are commands."""
    view, copy = code(run.view_command), current_copy(run.folder)
    if not (run.uploaded and copy):
        return [f"Report: {view}", f"MLflow is not up to date: {code(upload_command(run.folder))}"]
    if not (page := run_page(copy.experiment_id, copy.run_id)):
        return [f"Report: {view}", f"MLflow run {copy.run_id}: {code(ui_command())}"]
    report = f"[open it](<{page}/artifacts/report.html>), or run " if "report.html" in copy.files else ""
    return [
        f"Report: {report}{view}",
        f"MLflow: [metrics](<{page}/model-metrics>), [traces](<{page}/traces>), [files](<{page}/artifacts>)",
    ]
