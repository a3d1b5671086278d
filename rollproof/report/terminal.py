"""Progress while a run goes, on stderr, and a one-screen summary at its end, on stdout."""

import re
import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rollproof.checks.verdict import Check, Verdict
from rollproof.episode import CAUSES

_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_TABLE_ROWS = 10
_QUIET_SECONDS = 15

Row = tuple[str, Mapping[str, float]]


def printable(text: str) -> str:
    """Text from models and environments must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


class Progress:
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False, soft_wrap=True)
        self._started = self._last = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def say(self, text: str) -> None:
        self._last = time.monotonic()
        minutes, seconds = divmod(int(self.seconds), 60)
        self._console.print(Text.assemble((f"{minutes:2}:{seconds:02} ", "dim"), printable(text)))

    def say_if_quiet(self, text: str) -> None:
        if time.monotonic() - self._last > _QUIET_SECONDS:
            self.say(text)


def describe(metrics: Mapping[str, float]) -> str:
    reward, truncated, errors, turns, _, _ = _cells(metrics)
    return f"reward {reward}, truncated {truncated}, errors {errors}, turns {turns}"


def print_summary(
    title: str,
    verdict: Verdict,
    checks: Sequence[Check],
    rows: Sequence[Row],
    folder: Path,
    run_id: str,
    store: str | None,
) -> None:
    """`store` is the embedded MLflow database, if no server was named."""
    console = Console(highlight=False, markup=False, emoji=False)
    console.print(Text.assemble("\n", (verdict.upper(), f"bold {_COLOURS[verdict]}"), f"  {title}"))
    findings = Table.grid(padding=(0, 2))
    for check in checks:
        findings.add_row(Text(check.status, _COLOURS[check.status]), check.name, Text(printable(check.detail)))
    console.print(findings, "")

    steps = Table("", "reward", "truncated", "errors", "turns", "tokens", "logprob gap", box=None, pad_edge=False)
    if len(rows) > _TABLE_ROWS:
        rows = [*rows[: _TABLE_ROWS // 2], ("...", {}), *rows[1 - _TABLE_ROWS // 2 :]]
    for name, metrics in rows:
        steps.add_row(name, *(_cells(metrics) if metrics else ()))
    console.print(steps, "")

    console.print(f"Episodes, config and summary.json: {folder}", soft_wrap=True)
    viewer = f": mlflow ui --backend-store-uri {shlex.quote(store)}" if store else ""
    console.print(f"MLflow run {run_id}{viewer}", soft_wrap=True)


def _cells(metrics: Mapping[str, float]) -> list[str]:
    causes = ", ".join(cause for cause in CAUSES if metrics[f"truncated/{cause}"])
    return [
        f"{metrics['reward']:.2f}" if "reward" in metrics else "-",
        f"{metrics['truncated']:.0%}" + (f" ({causes})" if causes else ""),
        f"{metrics['errors']:.0%}",
        f"{metrics['turns']:.1f}",
        f"{metrics['response_tokens/mean']:.0f}",
        f"{metrics['logprob_gap']:.3f}" if "logprob_gap" in metrics else "",
    ]
