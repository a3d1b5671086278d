"""A judge's answers: how each is read, and the file in a run's folder that keeps them."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rollproof.episode import total

FILE = Path("judge/verdicts.jsonl")
"""In a run's folder."""


class Request(BaseModel):
    messages: list[dict[str, str]]
    labels: list[str]
    """The verdict is one of these. With none, it is the whole reply."""

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()


class Verdict(BaseModel):
    key: str
    model: str
    args: dict[str, Any]
    request: Request
    reply: str
    value: str | None
    """None exactly when `error` is set."""
    error: str | None
    prompt_tokens: int | None
    response_tokens: int | None


def read_reply(reply: str, cut: bool, labels: Sequence[str]) -> tuple[str | None, str | None]:
    """The value or the error. Only a last line that is a label counts: earlier ones may quote the graded text."""
    if cut:
        return None, "The judge's reply was cut short. Raise judge.max_tokens."
    if not reply.strip():
        return None, "The judge's reply is empty."
    if not labels:
        return reply, None
    last, marks = reply.strip().splitlines()[-1], r"[\s*_`\"']"
    for label in sorted(labels, key=len, reverse=True):
        pattern = rf"#*{marks}*(?:verdict{marks}*:{marks}*)?{re.escape(label)}(?:{marks}|[.!])*"
        if len(last) < len(label) + 100 and re.fullmatch(pattern, last, re.IGNORECASE):
            return label, None
    return None, f"The judge's reply must end with one of {list(labels)}, but ends with {last[-200:]!r}."


def read_verdicts(folder: Path) -> Iterator[Verdict]:
    if (folder / FILE).exists():
        with (folder / FILE).open("rb") as file:
            for line in file:
                with contextlib.suppress(ValidationError):  # a run that was killed can leave half a line
                    yield Verdict.model_validate_json(line)


def append_verdict(folder: Path, verdict: Verdict) -> None:
    (folder / FILE).parent.mkdir(exist_ok=True)
    with (folder / FILE).open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        opening = b"" if file.read(1) in (b"", b"\n") else b"\n"
        file.write(opening + json.dumps(verdict.model_dump(), ensure_ascii=False).encode(errors="replace") + b"\n")


def token_counts(verdicts: Sequence[Verdict]) -> dict[str, float]:
    """A count that the API left out of any answer is unknown, so it is left out here too."""
    counts = {name: total(getattr(each, name) for each in verdicts) for name in ("prompt_tokens", "response_tokens")}
    return {name: float(count) for name, count in counts.items() if count is not None}
