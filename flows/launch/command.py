"""A flow's command line: its arguments, its signals and its exit status."""

import argparse
import asyncio
import gc
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import yaml

from flows.launch.compose import choices, compose, expand
from flows.launch.prefect_server import prefect_api
from rollproof.config import Settings
from rollproof.errors import ConfigError, RunError
from rollproof.plan import plan, preflight, title
from rollproof.report.terminal import say

STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
BAD_CONFIG, BROKE = 2, 4
_WORST_FIRST = (BROKE, BAD_CONFIG, STATUS["fail"], STATUS["inconclusive"], STATUS["pass"])


def main(name: str) -> NoReturn:
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
        signal.signal(number, signal.default_int_handler)
    options = _parser(name).parse_intermixed_args()
    try:
        status = _guarded(lambda: _command(name, options.overrides, options.multirun))
    except KeyboardInterrupt:
        say("Stopped. Finished episodes are in the run's folder.")
        status = BROKE
    # Everything is closed by now. A normal exit would wait for an abandoned torch step or download, and the sandbox
    # library's threads can abort it, which would lose the status.
    os._exit(status)


def _command(name: str, overrides: Sequence[str], multirun: bool) -> int:
    runs = [compose(one_run) for one_run in expand(overrides, multirun)]
    folders = [settings.run.dir for settings in runs if settings.run.dir]
    if len(set(folders)) < len(folders):
        raise ConfigError("With -m, each run needs its own run.dir, as in 'run.dir=runs/${env.name}-${run.seed}'.")
    for settings in runs:
        preflight(settings, name)
        if settings.dry_run:
            _print_plan(settings, name)
    if not (runs := [settings for settings in runs if not settings.dry_run]):
        return 0

    say("Starting Prefect...")
    for variable, value in (
        ("HF_HUB_DISABLE_PROGRESS_BARS", "1"),
        ("MLFLOW_LOGGING_LEVEL", "ERROR"),
        ("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2"),
    ):
        os.environ.setdefault(variable, value)
    with prefect_api(meanwhile=lambda: importlib.import_module(f"flows.{name}")):
        flow = getattr(sys.modules[f"flows.{name}"], name)
        gc.freeze()  # the libraries' million objects need not be searched for garbage again and again
        statuses = [_guarded(lambda: _run_until_signal(_status_of(flow, settings))) for settings in runs]  # noqa: B023
    return min(statuses, key=_WORST_FIRST.index)


def _guarded(action: Callable[[], int]) -> int:
    """Python's own status for an exception is 1, which would read as a verdict."""
    try:
        return action()
    except ConfigError as error:
        say(f"Bad configuration: {error}")
        return BAD_CONFIG
    except (Exception, SystemExit) as error:
        detail = str(error) if isinstance(error, RunError) else traceback.format_exc()
        say(f"The run broke, so there is no verdict.\n{detail}")
        return BROKE


async def _status_of(flow: Any, settings: Settings) -> int:
    state = await flow(settings, return_state=True)
    if state.name.lower() not in STATUS:
        await state.aresult()  # raises what broke the run
    return STATUS[state.name.lower()]


def _run_until_signal(flow_run: Coroutine[Any, Any, int]) -> int:
    """On a thread, so that a signal arrives as a cancellation at an `await`, not as an exception in mid-write."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(flow_run)
    running = ThreadPoolExecutor(1, "flow").submit(loop.run_until_complete, task)
    try:
        return running.result()
    except KeyboardInterrupt:
        say("Stopping...")
        loop.call_soon_threadsafe(task.cancel)
        running.exception()
        raise
    finally:
        gc.collect()  # the next run needs this one's memory


def _print_plan(settings: Settings, name: str) -> None:
    config = yaml.safe_dump(settings.model_dump(), sort_keys=False, allow_unicode=True)
    stages = (f"# {number}. {stage}" for number, stage in enumerate(plan(settings, name), 1))
    say("\n".join([config, f"# Plan for {title(settings, name)}", *stages]), stderr=False)


def _parser(name: str) -> argparse.ArgumentParser:
    groups = "\n".join(f"  {group}={'|'.join(options)}" for group, options in choices().items())
    parser = argparse.ArgumentParser(
        f"python -m flows.{name}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog=f"groups:\n{groups}\n\ndry_run=true prints every setting and the plan.\n"
        "Exit status: 0 pass, 1 fail, 2 bad configuration, 3 inconclusive, 4 the run broke.",
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides, such as train.steps=2")
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination, as in run.seed=0,1")
    return parser
