"""An eval's results for the terminal."""

import shlex
from pathlib import Path

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from rollproof.evaluation.results import Results
from rollproof.report.terminal import printable

TABLE_ROWS = 20


def show_results(results: Results, folder: Path) -> list[RenderableType]:
    tokens = ", ".join(f"{count:,} {name}" for name, count in results.tokens.items() if count is not None)
    lines = [f"Mean reward {results.reward} over {len(results.tasks)} tasks"]
    if results.sound_reward:
        broken = sum(bool(task.broken) for task in results.tasks)
        lines.append(f"Without the {broken} broken: {results.sound_reward}")
    lines += [
        ", ".join(f"pass@{k} {value:.3f}" for k, value in results.pass_at.items()),
        "Attempts: " + ", ".join(f"{count:,} {name}" for name, count in results.counts.items()),
        f"Tokens: {tokens or 'unknown, since the API did not count every call'}",
        *(f"Skipped {name}: {reason}" for name, reason in results.skipped.items()),
    ]
    if results.counts["errored"]:
        lines.append(f"Errors count as 0. Play them again with run.resume=true {shlex.quote(f'run.dir={folder}')}")
    return [_tasks(results), "", Text(lines[0], "bold"), *(Text(printable(line)) for line in lines[1:])]


def _tasks(results: Results) -> Table:
    """What needs attention comes first."""
    tasks = sorted(results.tasks, key=lambda task: (not task.broken, -task.errors, task.reward, task.name))
    name, note = Column("task", overflow="fold"), Column("", overflow="fold")
    table = Table(name, "reward", "passed", "truncated", "errors", note, box=None, pad_edge=False)
    for task in tasks[:TABLE_ROWS]:
        numbers = f"{task.reward:.2f}", f"{task.passed}/{task.attempts}", str(task.truncated), str(task.errors)
        table.add_row(Text(printable(task.name)), *numbers, Text("broken" if task.broken else "", "red"))
    if tasks[TABLE_ROWS:]:
        table.caption, table.caption_justify = f"and {len(tasks) - TABLE_ROWS:,} more, in the report", "left"
    return table
