"""`rollproof baseline`: what a sweep's cells are compared with."""

import argparse
from typing import Any

from rollproof.report.terminal import say


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("rollproof baseline", description="Baselines are kept in MLflow.")
    actions = parser.add_subparsers(dest="action", required=True)
    listing = actions.add_parser("list", help="show each cell's baseline")
    listing.add_argument("sweep", nargs="?", metavar="SWEEP", help="only those of the sweep of this name")
    accept = actions.add_parser("accept", help="make a sweep's results the baselines")
    drop = actions.add_parser("drop", help="let the next passing run start anew, with a new warm-up")
    for action in (accept, drop):
        action.add_argument("sweep", metavar="SWEEP", help="a sweep's id, or a name for its latest")
        action.add_argument("cells", nargs="*", metavar="KEY=VALUE", help="only the cells with all of these values")
    for action in (listing, accept, drop):
        action.add_argument("--experiment", default="rollproof", help="the sweep's MLflow experiment")
    options = parser.parse_args(arguments)

    from rollproof.sweep import accepting
    from rollproof.sweep.baselines import Baselines

    if options.action == "list":
        runs = Baselines(options.experiment).listed()
        lines = sorted(_line(run) for run in runs if options.sweep in (None, run.data.tags["sweep"]))
        say("\n".join(lines) or f"There are no such baselines in the experiment {options.experiment}.", stderr=False)
        return 0
    for line in getattr(accepting, options.action)(options.experiment, options.sweep, options.cells):
        say(line, stderr=False)
    return 0


def _line(run: Any) -> str:
    tags, reward = run.data.tags, run.data.metrics["reward"]
    return f"{tags['sweep']}  {tags['cell']}  reward {reward:.3f}  at {tags['pin']}  {tags['by']}: {tags['sweep_id']}"
