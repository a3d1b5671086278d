"""Progress while a run goes, on stderr, and a one-screen summary at its end, on stdout."""

import contextlib
import re
import time
from collections.abc import Mapping, Sequence

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from rollproof.checks.finding import Result
from rollproof.checks.verdict import verdict_of
from rollproof.episode import CAUSES

_COLOURS = {"fail": "red", "inconclusive": "yellow", "waived": "magenta", "pass": "green", "not_applicable": "dim"}
_SCOPES = {
    "any_trainer": "Environment, template and budgets (true for any trainer)",
    "rollproof": "Engine and trainer (true for rollproof's own)",
}
_TABLE_ROWS = 10
_QUIET_SECONDS = 15

Row = tuple[str, Mapping[str, float]]


def printable(text: str) -> str:
    """Text from models and environments must not steer a terminal, or break an XML file."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


class Terminal(Console):
    def __init__(self, stderr: bool) -> None:
        super().__init__(stderr=stderr, highlight=False, markup=False, emoji=False)

    def show(self, *parts: RenderableType, wrap: bool = False) -> None:
        """A reader that has gone (`| head`, a closed terminal) must not change a run or its exit status."""
        with contextlib.suppress(OSError):
            self.print(*parts, sep="\n", soft_wrap=not wrap)

    def on_broken_pipe(self) -> None:
        self.quiet = True  # rich would exit with 1, which here means `fail`


def say(text: str, stderr: bool = True) -> None:
    Terminal(stderr).show(printable(text))


class Progress:
    def __init__(self) -> None:
        self._console = Terminal(stderr=True)
        self._started = self._last = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def say(self, text: str) -> None:
        self._last = time.monotonic()
        minutes, seconds = divmod(int(self.seconds), 60)
        self._console.show(Text.assemble((f"{minutes:2}:{seconds:02} ", "dim"), printable(text)))

    def say_if_quiet(self, text: str) -> None:
        if time.monotonic() - self._last > _QUIET_SECONDS:
            self.say(text)


def describe(metrics: Mapping[str, float]) -> str:
    reward, truncated, errors, turns, _, _ = stage_cells(metrics)
    return f"reward {reward}, truncated {truncated}, errors {errors}, turns {turns}"


def print_summary(
    title: str, results: Sequence[Result], rows: Sequence[Row], shown: Sequence[RenderableType], footer: Sequence[str]
) -> None:
    console, verdict = Terminal(stderr=False), verdict_of(results)
    console.show(Text.assemble("\n", (verdict.upper(), f"bold {_COLOURS[verdict]}"), f"  {title}"))
    ran = sum(result.finding.status in ("pass", "fail") for result in results)
    console.show(f"{ran} of {len(results)} checks reached a result.")
    for scope, heading in _SCOPES.items():
        if found := [result for result in results if result.scope == scope]:
            console.show(Text(heading, "bold"), _findings(found), wrap=True)
    if rows:
        console.show("", _steps(rows), "", wrap=True)
    if shown:
        console.show(*shown, "", wrap=True)
    if refused := round(sum(metrics.get("monty_refusals", 0) * metrics["episodes"] for _, metrics in rows)):
        console.show(f"Monty refused a Python feature {refused} times. harness.repl=cpython runs all of Python.")
    console.show(*map(printable, footer))


def _findings(results: Sequence[Result]) -> Table:
    """What needs attention in full, the rest by name."""
    table = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for status, colour in _COLOURS.items():
        found = [result for result in results if result.finding.status == status]
        lines = [f"{result.name}: {result.finding.detail}" for result in found]
        if found and status in ("pass", "not_applicable"):
            lines = [", ".join(result.name for result in found)]
        for line in lines:
            table.add_row(Text(f"  {status.replace('_', ' ')}", colour), Text(printable(line)))
    return table


def _steps(rows: Sequence[Row]) -> Table:
    table = Table("", "reward", "truncated", "errors", "turns", "tokens", "logprob gap", box=None, pad_edge=False)
    if len(rows) > _TABLE_ROWS:
        rows = [*rows[: _TABLE_ROWS // 2], ("...", {}), *rows[1 - _TABLE_ROWS // 2 :]]
    for name, metrics in rows:
        table.add_row(name, *(stage_cells(metrics) if metrics else ()))
    return table


def stage_cells(metrics: Mapping[str, float]) -> list[str]:
    causes = ", ".join(cause for cause in CAUSES if metrics[f"truncated/{cause}"])
    return [
        f"{metrics['reward']:.2f}" if "reward" in metrics else "-",
        f"{metrics['truncated']:.0%}" + (f" ({causes})" if causes else ""),
        f"{metrics['errors']:.0%}",
        f"{metrics['turns']:.1f}",
        f"{metrics['response_tokens/mean']:.0f}" if "response_tokens/mean" in metrics else "-",
        f"{metrics['logprob_gap']:.3f}" if "logprob_gap" in metrics else "",
    ]
