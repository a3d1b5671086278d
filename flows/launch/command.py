"""A flow's command line: its arguments, its signals and its exit status."""

import argparse
import gc
import importlib
import os
import resource
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NoReturn

import yaml

from flows.launch.compose import choices, compose, expand
from flows.launch.prefect_server import prefect_api
from flows.launch.status import BROKE, WORST_FIRST, guarded, status_of
from flows.launch.stopping import run_until_stopped, stop_on_signals
from rollproof.config import Settings
from rollproof.errors import ConfigError
from rollproof.plan import plan, preflight, title
from rollproof.report.terminal import say


def main(name: str, arguments: Sequence[str] | None = None, program: str = "") -> NoReturn:
    stop_on_signals()
    files, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # macOS allows 256, too few for many sandboxes
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, min(most, 10240)), most))
    options = _parser(name, program or f"python -m flows.{name}").parse_intermixed_args(arguments)
    try:
        status = _guarded(lambda: _command(name, options))
    except KeyboardInterrupt:
        say("Stopped. Finished episodes are in the run's folder.")
        status = BROKE
    # Everything is closed by now. A normal exit would wait for an abandoned torch step or download, and the sandbox
    # library's threads can abort it, which would lose the status.
    os._exit(status)


def _runs(name: str, overrides: Sequence[str], multirun: bool) -> list[Settings]:
    runs = [compose(one_run, name) for one_run in expand(overrides, multirun)]
    folders = [settings.run.dir for settings in runs if settings.run.dir]
    if len(set(folders)) < len(folders):
        raise ConfigError("With -m, each run needs its own run.dir, as in 'run.dir=runs/${env.name}-${run.seed}'.")
    for settings in runs:
        preflight(settings)
        if settings.dry_run:
            _print_plan(settings)
    return [settings for settings in runs if not settings.dry_run]


def _own_command(name: str) -> ModuleType | None:
    """A flow that starts other runs has its own `usage` and `prepare`."""
    return importlib.import_module(f"flows.launch.{name}_command") if name in ("sweep", "bisect") else None


def _command(name: str, options: argparse.Namespace) -> int:
    own = _own_command(name)
    runs = own.prepare(options.overrides) if own else _runs(name, options.overrides, options.multirun)
    if not runs:
        return 0

    say("Starting Prefect...")
    gc.disable()  # the libraries' million objects need not be searched for garbage, as they load or later
    with prefect_api(meanwhile=lambda: importlib.import_module(f"flows.{name}")):
        flow = getattr(sys.modules[f"flows.{name}"], name)
        gc.freeze()
        gc.enable()
        statuses = [_guarded(lambda: run_until_stopped(status_of(flow, settings))) for settings in runs]  # noqa: B023
    return min(statuses, key=WORST_FIRST.index)


def _guarded(action: Callable[[], int]) -> int:
    return guarded(action, "The run broke, so there is no verdict.", also=(SystemExit,))


def _print_plan(settings: Settings) -> None:
    config = yaml.safe_dump(settings.model_dump(), sort_keys=False, allow_unicode=True)
    stages = (f"# {number}. {stage}" for number, stage in enumerate(plan(settings), 1))
    say("\n".join([config, f"# Plan for {title(settings)}", *stages]), stderr=False)


def _parser(name: str, program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="Hydra overrides, such as train.steps=2")
    if own := _own_command(name):
        parser.epilog = own.usage()
        return parser
    groups = "\n".join(f"  {group}={'|'.join(options)}" for group, options in choices().items())
    parser.epilog = (
        f"groups:\n{groups}\n\ndry_run=true prints every setting and the plan.\n"
        "Exit status: 0 pass, 1 fail, 2 bad configuration, 3 inconclusive, 4 the run broke."
    )
    parser.add_argument("-m", "--multirun", action="store_true", help="run every combination, as in run.seed=0,1")
    return parser
