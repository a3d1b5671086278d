"""The command line of `flows.sweep`."""

from collections.abc import Sequence

import yaml

from flows.launch.sweeps import cells_of, read_sweep, sweep_names
from rollproof.errors import ConfigError
from rollproof.plan import preflight
from rollproof.report.terminal import say
from rollproof.subruns import changed
from rollproof.sweep.folder import folder_for
from rollproof.sweep.settings import SweepSettings


def usage() -> str:
    return (
        f"sweep={'|'.join(sweep_names())} names a file in conf/sweep/.\n"
        "sweep.KEY=VALUE changes one of its keys, and any other override goes to every cell.\n"
        "dry_run=true checks and lists the cells. run.resume=true goes on with the latest sweep of that name.\n"
        "Exit status: 0 pass, 1 an alarm or a failed cell, 2 bad configuration, 3 inconclusive, 4 a cell broke."
    )


def prepare(overrides: Sequence[str]) -> list[SweepSettings]:
    """What to run: nothing after a dry run."""
    names = [override.removeprefix("sweep=") for override in overrides if override.startswith("sweep=")]
    if not names:
        raise ConfigError(f"Name a sweep: sweep={'|'.join(sweep_names())}.")
    settings = read_sweep(names[-1], [override for override in overrides if not override.startswith("sweep=")])
    cells = cells_of(settings)
    folder_for(settings)
    if not settings.dry_run:
        return [settings]
    lines = [yaml.safe_dump(settings.model_dump(), sort_keys=False, allow_unicode=True), f"# {len(cells)} cells"]
    for cell in cells:
        run = cell.settings
        try:
            preflight(changed(run, {"dry_run": True}))
        except ConfigError as error:
            raise ConfigError(f"sweep={settings.name}, in the cell {cell.name}:\n{error}") from None
        size = f"{run.eval.tasks} tasks x {run.eval.attempts} attempts"
        lines.append(f"# {cell.name}: {run.flow} of {run.model.name} on {run.hardware.name}, compared on {size}")
    say("\n".join(lines), stderr=False)
    return []
