"""Text as Markdown, and a run's summary for Prefect's UI."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from rollproof.evaluation.statistics import Estimate
from rollproof.report.terminal import Row, printable, stage_cells

_WORST_FIRST = ("fail", "inconclusive", "waived", "pass", "not_applicable")
_DETAIL_CHARS = 1500
_MARKUP = re.compile(r"[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])")
_ADDRESS = re.compile(r"([\w.+-]*(?:://|www\.|@[\w-]+\.)[\w./:@%+=?-]*)", re.IGNORECASE)


def markdown_summary(title: str, summary: Mapping[str, Any], rows: Sequence[Row], links: Sequence[str]) -> str:
    """`links` are lines of Markdown. All else is shown as the text that it is."""
    verdict, checks = summary["verdict"], summary["checks"]
    ranked = sorted(checks, key=lambda check: _WORST_FIRST.index(check["status"]))
    lines = [[check["status"].replace("_", " "), check["name"], check["detail"]] for check in ranked]
    attention = sum(check["status"] in ("fail", "inconclusive") for check in checks)
    header = ["Status", "Check", "Detail"]
    steps = ["Stage", "Reward", "Truncated", "Errors", "Turns", "Tokens", "Logprob gap"]
    parts = [
        f"# {verdict.capitalize()}",
        text(title),
        "\n".join(f"- {link}" for link in links),
        *_section("Needs attention", header, lines[:attention]),
        *_section("Results", ["Measure", "Value"], list(_headline(summary.get("results") or {}))),
        *_section("By step", steps, [[name, *stage_cells(metrics)] for name, metrics in rows]),
        *_section("Other checks" if attention else "Checks", header, lines[attention:]),
    ]
    return "\n\n".join(parts) + "\n"


def text(value: str) -> str:
    """An address becomes a link however it is escaped, unless it is code."""
    parts = _ADDRESS.split(_line(value))
    return "".join(code(part) if place % 2 else _MARKUP.sub(r"\\\g<0>", part) for place, part in enumerate(parts))


def public_text(value: str) -> str:
    """For a pull request, where it must not link to anything or call anyone, at the price of invisible characters."""
    return _MARKUP.sub(r"\\\g<0>", re.sub(r"#|:(?=//)|www(?=\.)", "\\g<0>\u200b", without_mentions(_line(value))))


def without_mentions(words: str) -> str:
    return words.replace("@", "@\u200b")


def table(header: Sequence[str], rows: Iterable[Iterable[str]], escape: Callable[[str], str] = text) -> str:
    lines = [map(escape, header), ["---"] * len(header), *(map(escape, row) for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def code(command: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", command)), default=0))
    return f"{fence} {' '.join(printable(command).splitlines())} {fence}"


def _line(value: str) -> str:
    line = " ".join(printable(value).split())
    return line if len(line) <= _DETAIL_CHARS else f"{line[:_DETAIL_CHARS]}…"


def _section(heading: str, header: Sequence[str], rows: Sequence[Iterable[str]]) -> list[str]:
    return [f"## {heading}", table(header, rows)] if rows else []


def _headline(results: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Of an evaluation."""
    if results.get("reward"):
        yield "reward", str(Estimate(**results["reward"]))
    for k, value in results.get("pass_at", {}).items():
        yield f"pass@{k}", f"{value:.3f}"
    for name, count in results.get("counts", {}).items():
        yield f"attempts {name}", f"{count:,}"
