"""Harnesses: how a model is offered an environment's tools."""

import asyncio

from rollproof.config import HarnessSettings
from rollproof.harness.cpython import working_command


def check(settings: HarnessSettings) -> None:
    """Raise `ConfigError` if this machine cannot run the REPL. Under any harness, since the audit plays rlm too."""
    if settings.repl == "cpython":
        asyncio.run(working_command())
