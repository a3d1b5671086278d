"""Serve the Prefect UI, the MLflow UI, the deployments and their schedules: `python -m flows.serve`."""

import argparse
import contextlib
import importlib
import os
import re
import socket
import sys

from flows.launch.stopping import stop_on_signals
from rollproof.gpu.devices import visible_gpus
from rollproof.report.terminal import say


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    signals = stop_on_signals()
    options.slots = options.slots or len(visible_gpus()) or 1
    options.name = options.name or (socket.gethostname() if os.environ.get("PREFECT_API_URL") else None)

    from flows.serving.uis import open_uis  # --help should not wait for it

    def load() -> None:
        """Prefect may be imported only once it has its address. A bad sweep is reported before the servers are up."""
        importlib.import_module("flows.serving.schedules").sweep_schedules(options.schedule)

    say("Starting...")
    with contextlib.suppress(KeyboardInterrupt), open_uis(options.prefect_port, options.mlflow_port, load) as uis:
        from flows.serving.service import serve

        serve(uis, options, signals)
    say("Stopped.")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rollproof serve",
        description="Start runs from Prefect's UI and sweeps on their schedules, and show them in MLflow.",
        epilog="With PREFECT_API_URL or MLFLOW_TRACKING_URI set, that server is used instead of starting one.",
    )
    add = parser.add_argument
    add("--prefect-port", type=int, metavar="PORT", help="4200 if it is free; 0 takes any")
    add("--mlflow-port", type=int, metavar="PORT", help="5000 if it is free; 0 takes any")
    add("--slots", type=_positive, metavar="N", help="runs at once; the others queue (default: one for each GPU, or 1)")
    add("--schedule", action="append", default=[], metavar="SWEEP", help="turn this sweep's schedule on")
    add("--allow", action="append", default=[], metavar="KEY", help="let forms set this key too; * is a wildcard")
    add(
        "--name",
        type=_name,
        help="tells this machine's deployments from others' on a team's server (default: its host name)",
    )
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise argparse.ArgumentTypeError("may hold only letters, digits and _.-")
    return text


if __name__ == "__main__":
    from flows.launch.status import guarded

    sys.exit(guarded(lambda: main(sys.argv[1:]), "rollproof serve failed."))
