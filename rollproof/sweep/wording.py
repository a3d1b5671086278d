"""A sweep's result in words: for a terminal, a notification and a pull request."""

from collections.abc import Iterator

from rollproof.regression import wording as compared
from rollproof.report.markdown import public_text, table
from rollproof.report.tracking.address import run_page
from rollproof.sweep.results import VERDICTS, CellResult, Status, SweepResult

_MARKS = {"broke": "💥", "fail": "❌", "inconclusive": "⚠️", "pass": "✅"}
_MARKDOWN_CHARS = 60_000
"""A comment on GitHub holds 65,536."""


def label(status: Status) -> str:
    return status.replace("_", " ")


def headline(result: SweepResult) -> str:
    counts = ", ".join(f"{count} {label(status)}" for status, count in result.counts.items())
    return f"{result.verdict.capitalize()}: sweep={result.name} ({counts})"


def findings(cell: CellResult) -> Iterator[str]:
    """The most telling first."""
    if cell.bisection:
        yield cell.bisection.headline
    if cell.problem:
        yield cell.problem
    if cell.status == "new_baseline":
        yield "There was nothing to compare it with, so it is now the baseline."
    if cell.first and not (cell.first.regressions and VERDICTS[cell.status] == "pass"):
        yield compared.headline(cell.first).removesuffix(".") + "."
        yield from cell.first.problems
    if cell.reading:
        yield from (f"{name}: {detail}" for name, detail in cell.reading.failures.items())
    yield from cell.notes


def gist(cell: CellResult) -> str:
    return " ".join(findings(cell))


def reward(cell: CellResult) -> str:
    if cell.first and (change := cell.first.changes.get("reward")):
        return f"{change.baseline:.2f} → {change.candidate:.2f}"
    return f"{cell.reading.means['reward']:.2f}" if cell.reading and "reward" in cell.reading.means else ""


def worst_first(result: SweepResult) -> list[CellResult]:
    return sorted(result.cells, key=lambda cell: list(VERDICTS).index(cell.status))


def report_link(result: SweepResult) -> str | None:
    page = run_page(result.experiment_id, result.mlflow_run_id)
    return page and f"{page}/artifacts/report.html"


def as_text(result: SweepResult, everything: bool) -> str:
    cells = [cell for cell in worst_first(result) if everything or VERDICTS[cell.status] != "pass"]
    lines = [f"{label(cell.status)}: {cell.name}\n  " + f"{reward(cell)}  {gist(cell)}".strip() for cell in cells]
    return "\n".join([headline(result), *lines, *filter(None, [report_link(result)])])


def as_markdown(result: SweepResult) -> str:
    rows = [
        [f"{_MARKS[VERDICTS[cell.status]]} {label(cell.status)}", cell.name, reward(cell), gist(cell)]
        for cell in worst_first(result)
    ]
    parts = [f"# {_MARKS[result.verdict]} {public_text(headline(result))}"]
    parts += [f"[The matrix, with trends](<{link}>)"] if (link := report_link(result)) else []
    parts.append(table(["Status", "Cell", "Reward", "Finding"], rows, public_text))
    for cell in worst_first(result):
        if cell.first and VERDICTS[cell.status] != "pass":
            parts += [f"## {public_text(cell.name)}", compared.as_markdown(cell.first)]
    whole = "\n\n".join(parts) + "\n"
    if len(whole) > _MARKDOWN_CHARS:
        return whole[: whole.rfind("\n", 0, _MARKDOWN_CHARS)] + "\n\nThe rest is in report.html.\n"
    return whole
