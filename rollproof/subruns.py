"""For flows that start other runs."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from rollproof.config import Settings
from rollproof.errors import ConfigError, RunError
from rollproof.report.tracking.address import fit_to_show
from rollproof.store.stored_run import StoredRun

Play = Callable[[Settings], Awaitable[StoredRun]]
"""Runs the flow that the settings name, to its verdict. It raises whatever broke the run."""


def changed(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """With these values, by their dotted keys."""
    nested = settings.model_dump()
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        (nested[section] if section else nested)[name] = value
    return Settings.model_validate(nested)


def reason(error: BaseException) -> str:
    """Fit to be stored and shown. The run's own `logs/error.log` has the rest."""
    meant_for_users = isinstance(error, ConfigError | RunError)
    return " ".join(fit_to_show(str(error) if meant_for_users else repr(error)).split())[:1000]
