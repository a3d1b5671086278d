"""The installed `rollproof` command. A subcommand is a module with `main(arguments) -> int`, loaded on demand."""

import argparse
import importlib
import sys

from flows.launch.status import guarded

FLOWS = {
    "smoke": "train for a few steps and return a verdict",
    "evaluate": "score a checkpoint or an API model",
    "audit": "check an environment, with no model",
    "replay": "play a stored run against another pin, with no model",
    "sweep": "run a matrix, and compare each cell with its baseline",
    "bisect": "find the environment's commit that changed the outcome",
}
COMMANDS = {
    "serve": "start the Prefect and MLflow UIs, with forms and schedules",
    "env": "add, bump, list, prune or write environments",
    "view": "open a run's report",
    "compare": "say what changed between two runs",
    "baseline": "list, accept or drop the baselines of sweeps",
    "export": "write a run's episodes as ATIF or chat JSONL",
    "import": "turn a prime-rl config into settings",
    "upload": "bring MLflow up to date with a run's folder",
    "doctor": "say what this machine can run",
}


def main() -> int:
    listed = "\n".join(f"  {name:10}{job}" for name, job in (FLOWS | COMMANDS).items())
    parser = argparse.ArgumentParser(
        "rollproof", formatter_class=argparse.RawDescriptionHelpFormatter, epilog=f"commands:\n{listed}"
    )
    parser.add_argument("command", choices=[*FLOWS, *COMMANDS], metavar="COMMAND", help="each has its own --help")
    name, arguments = parser.parse_args(sys.argv[1:2]).command, sys.argv[2:]
    if name in FLOWS:
        from flows.launch.command import main as run_flow

        run_flow(name, arguments, f"rollproof {name}")
    command = importlib.import_module(f"flows.cli.{name}")
    try:
        return guarded(lambda: int(command.main(arguments)), f"rollproof {name} failed.")
    except KeyboardInterrupt:
        return 130
