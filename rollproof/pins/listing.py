"""`rollproof env list`: the state of an environment, found without the network."""

from dataclasses import dataclass

from rollproof.config import EnvSettings
from rollproof.errors import ConfigError, RunError
from rollproof.pins import submodules
from rollproof.pins.installer import installed
from rollproof.pins.repository import NotFetched
from rollproof.pins.resolver import folder_of, resolve
from rollproof.pins.submodules import Submodule


@dataclass(frozen=True)
class State:
    pin: str = "?"
    checkout: str = "broken"
    installed: str = "?"
    problem: str = ""
    """Why a run would not start."""


def state(settings: EnvSettings) -> State:
    pinned, checkout = "?", ""
    try:
        if settings.path is not None and (submodule := submodules.find(folder_of(settings), offline=True)):
            pinned, checkout = f"submodule {submodule.commit[:12]}", _checkout(submodule)
        pin = resolve(settings, offline=True)
    except NotFetched:
        return State(pinned, checkout or "-", "no")
    except (ConfigError, RunError) as error:
        return State(pinned, checkout if checkout not in ("", "clean") else "broken", problem=str(error))
    pinned = f"{pin.kind} {pin.requirement or (pin.content_hash or pin.commit)[:12]}"
    return State(
        pinned + (f" (rev {settings.rev})" if settings.rev else ""), checkout or "-", "yes" if installed(pin) else "no"
    )


def _checkout(submodule: Submodule) -> str:
    if not submodule.repository.initialised:
        return "not initialised"
    if (head := submodule.head()) != submodule.commit:
        return f"off its pin, at {head[:12]}"
    return "dirty" if submodule.changes() else "clean"
