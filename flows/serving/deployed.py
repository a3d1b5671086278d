"""The flows behind the forms. Each composes its settings, and then is the command line's flow, in the same flow run."""

import contextlib
import importlib
import io
import logging
import os
from collections.abc import Mapping
from typing import Any

from prefect import State, flow, get_client, get_run_logger
from prefect.context import FlowRunContext
from prefect.runtime import flow_run
from prefect.states import Failed

from flows.launch.stopping import run_until_stopped
from flows.serving.forms import settings_of
from rollproof.config import Settings
from rollproof.errors import ConfigError, RunError
from rollproof.paths import home
from rollproof.plan import preflight

ALLOW_VARIABLE = "_ROLLPROOF_FORM_KEYS"
"""How a run's process learns of `--allow`."""

# Prefect's own validation would replace a `$ref` by the block that it names, secrets included.
_form = flow(persist_result=False, validate_parameters=False)


@_form
def smoke(
    env: str | None = None,
    harness: str | None = None,
    model: str | None = None,
    train_steps: int | None = None,
    group_size: int | None = None,
    eval_tasks: int | None = None,
    seed: int | None = None,
    overrides: str | None = None,
) -> State[Any]:
    """Train for a few steps and return a verdict. An empty field takes the command line's default."""
    return _run("smoke", locals())


@_form
def evaluate(
    env: str | None = None,
    harness: str | None = None,
    model: str | None = None,
    engine: str | None = None,
    eval_tasks: int | None = None,
    eval_attempts: int | None = None,
    seed: int | None = None,
    overrides: str | None = None,
) -> State[Any]:
    """Score a checkpoint or an API model. An empty field takes the command line's default."""
    return _run("evaluate", locals())


@_form
def sweep(
    sweep: str | None = None,
    env: str | None = None,
    harness: str | None = None,
    model: str | None = None,
    overrides: str | None = None,
) -> State[Any]:
    """Run a matrix and compare it with its baseline. A field that is filled replaces that axis of the matrix."""
    return _run("sweep", locals())


def _run(name: str, form: Mapping[str, object]) -> State[Any]:
    _leave_the_terminal()
    logging.getLogger("prefect.task_runs").setLevel(logging.WARNING)  # each task's "Finished" would bury the progress
    try:
        settings = settings_of(name, form, os.environ.get(ALLOW_VARIABLE, "").split())
        get_run_logger().info("Checking the settings, and loading the libraries...")
        if isinstance(settings, Settings):
            preflight(settings)
        body, context = getattr(importlib.import_module(f"flows.{name}"), name), FlowRunContext.get()
        assert context
        with (
            context.model_copy(update={"parameters": {"settings": settings}}),
            contextlib.redirect_stdout(log := _RunLog()),
            contextlib.redirect_stderr(log),
        ):
            if named := body.flow_run_name:
                with get_client(sync_client=True) as client:
                    client.set_flow_run_name(
                        flow_run.id, named() if callable(named) else named.format(settings=settings)
                    )
            state: State[Any] = run_until_stopped(body.fn(settings))
            return state
    except (ConfigError, RunError) as error:
        get_run_logger().error("%s", error)
        return Failed(name="BadConfiguration" if isinstance(error, ConfigError) else "Broke", message=str(error))


def _leave_the_terminal() -> None:
    """Ctrl-C is for the server, which then cancels its runs in order."""
    os.setsid()
    with (home() / "serve" / "runs.log").open("ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)


class _RunLog(io.TextIOBase):
    """What the command line prints, as the flow run's log."""

    def __init__(self) -> None:
        self._logger = get_run_logger()

    def write(self, text: str) -> int:
        if text.strip():
            self._logger.info("%s", text.strip("\n"))
        return len(text)
