"""The matrix page: one file, with no script."""

import time
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2

from rollproof.regression import wording as compared
from rollproof.report.terminal import printable
from rollproof.report.tracking.address import run_page
from rollproof.sweep import wording
from rollproof.sweep.cell import spelled
from rollproof.sweep.results import VERDICTS, CellResult, Earlier, SweepResult

WIDTH, HEIGHT, MARGIN = 200, 48, 5


def page(result: SweepResult) -> str:
    own, viewer = files("rollproof.sweep"), files("rollproof.report.viewer")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(
        (own / "page.html.jinja").read_text("utf-8")
    )
    grid = {_position(cell): cell for cell in result.cells}
    rendered = template.render(
        style=(viewer / "styles" / "base.css").read_text("utf-8"),
        result=result,
        rows=list(dict.fromkeys(row for row, _ in grid)),
        columns=list(dict.fromkeys(column for _, column in grid)),
        grid=grid,
        anchors={cell.name: f"cell-{number}" for number, cell in enumerate(result.cells)},
        charts={name: _chart(points) for name, points in result.trends.items()},
        size=(WIDTH, HEIGHT),
        verdicts=VERDICTS,
        wording=wording,
        blocks=compared.blocks,
        run_page=lambda run_id: run_id and run_page(result.experiment_id, run_id),
        when=_when,
    )
    return printable(rendered)


def _position(cell: CellResult) -> tuple[str, tuple[str, ...]]:
    """The first axis makes the rows, and all others the columns."""
    row, *column = (f"{key}={spelled(value)}" for key, value in cell.place.items())
    return row, tuple(column)


def _chart(points: Sequence[Earlier]) -> dict[str, Any]:
    """The scale covers 0 to 1 at least, so that noise does not look like a cliff."""
    values = [value for point in points for value in (point.reward, point.trained_reward) if value is not None]
    low, high = min(0, *values, 0), max(1, *values, 1)

    def line(name: str) -> list[tuple[float, float, Earlier]]:
        return [
            (
                round(WIDTH - MARGIN - (len(points) - 1 - index) * (WIDTH - 2 * MARGIN) / max(len(points) - 1, 1), 1),
                round(HEIGHT - MARGIN - (value - low) / (high - low) * (HEIGHT - 2 * MARGIN), 1),
                point,
            )
            for index, point in enumerate(points)
            if (value := getattr(point, name)) is not None
        ]

    return {"reward": line("reward"), "trained": line("trained_reward")}


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))
