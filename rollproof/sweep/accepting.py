"""The only ways in which a baseline moves."""

from collections.abc import Iterator, Sequence

from rollproof.errors import ConfigError
from rollproof.sweep.baselines import Baselines, unfit
from rollproof.sweep.cell import spelled
from rollproof.sweep.results import CellResult, SweepResult
from rollproof.sweep.tracking import find_sweep


def accept(experiment: str, name: str, values: Sequence[str]) -> Iterator[str]:
    """All of the chosen cells, or none."""
    sweep, baselines = find_sweep(experiment, name), Baselines(experiment)
    cells = _chosen(sweep, values)
    problems = [f"{cell.name}: {why}." for cell in cells if (why := unfit(cell) or _lacks_warm_up(cell, baselines))]
    for cell in cells:
        if (first := next(other for other in cells if other.key == cell.key)) is not cell:
            problems.append(f"{cell.name}: it shares its baseline with {first.name}.")
    if problems:
        raise ConfigError("\n".join([*problems, "Nothing was accepted. Choose cells with KEY=VALUE."]))
    for cell in cells:
        baselines.ensure_storable(cell)
    for cell in cells:
        baselines.store(sweep.name, sweep.id, cell, "accepted")
        yield f"{cell.name}: the baseline is now its result in {sweep.id}."


def drop(experiment: str, name: str, values: Sequence[str]) -> Iterator[str]:
    for cell in _chosen(find_sweep(experiment, name), values):
        Baselines(experiment).drop(cell.key)
        yield f"{cell.name}: its next passing run becomes the baseline."


def _lacks_warm_up(cell: CellResult, baselines: Baselines) -> str | None:
    """A result is on its baseline's warm-up, which says nothing of other weights."""
    assert cell.reading
    if cell.baseline and cell.reading.warm_up and baselines.load(cell.baseline).reading.model != cell.reading.model:
        return "its model changed, so it needs a new warm-up. Use `rollproof baseline drop`"
    return None


def _chosen(sweep: SweepResult, values: Sequence[str]) -> list[CellResult]:
    cells = [c for c in sweep.cells if set(values) <= {f"{key}={spelled(value)}" for key, value in c.place.items()}]
    if not cells:
        names = "\n".join(cell.name for cell in sweep.cells)
        raise ConfigError(f"No cell of {sweep.id} has {' '.join(values)}. Its cells are:\n{names}")
    return cells
