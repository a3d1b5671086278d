"""Errors whose message is meant for the user."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


class ConfigError(Exception):
    """The configuration cannot work. Exit status 2."""


class RunError(Exception):
    """The run cannot go on (a failed install, a dead engine). Exit status 4, and never a verdict."""


class EpisodeError(Exception):
    """The engine, environment, grader or sandbox failed one episode. It gets no reward, and the run goes on."""


def suggest(wrong: object, valid: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(str(wrong), list(valid), n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?" if nearest else ""


def describe_problems(problems: Iterable[Mapping[str, Any]], keys: Sequence[str], section: str = "") -> str:
    """Word pydantic's errors for a command line: the key, what is wrong, and the nearest thing that is valid."""
    lines = []
    for problem in problems:
        key = ".".join(str(part) for part in (section, *problem["loc"]) if part != "")
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "extra_forbidden":
            lines.append(f"{key} is not a setting. {suggest(key, keys)}")
        elif problem["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
            lines.append(f"{key}={problem['input']}: {message}. {suggest(problem['input'], choices)}")
        elif problem["type"] in ("value_error", "missing"):  # the input is a whole section, or may be a secret
            lines.append(f"{key}: {message}." if key else f"{message}.")
        else:
            lines.append(f"{key}={problem['input']!r}: {message}.")
    return "\n".join(lines)
