"""Errors whose message is meant for the user."""

import difflib
from collections.abc import Iterable


class ConfigError(Exception):
    """The configuration cannot work. Exit status 2."""


class RunError(Exception):
    """The run cannot go on (a failed install, a dead engine). Exit status 4, and never a verdict."""


class EpisodeError(Exception):
    """The engine, environment, grader or sandbox failed one episode. It gets no reward, and the run goes on."""


def suggest(wrong: object, valid: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(str(wrong), list(valid), n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?" if nearest else ""
