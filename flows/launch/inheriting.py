"""A replay, and a run that resumes, start from a stored run's settings. The command line names only what changes."""

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any

from rollproof.config import EnvSettings
from rollproof.errors import ConfigError
from rollproof.run_folder import earlier_settings, find_run

EnvNamed = Callable[[str], EnvSettings | None]
"""The settings of the `env` option of a name, if there is one."""


def inherit(flow: str, loaded: dict[str, Any], given: Sequence[str], today: EnvNamed) -> dict[str, Any]:
    """`given` has the keys that the command line names."""
    run = loaded["run"]
    earlier = None
    if flow == "replay" and isinstance(run, dict):
        earlier = _to_replay(run, today)
    elif isinstance(run, dict) and run.get("resume") is True and isinstance(run.get("dir"), str):
        earlier = earlier_settings(run["dir"])
    if earlier is None:
        return loaded
    for key in given:
        *sections, name = key.split(".")
        source, target = loaded, earlier
        for section in sections:
            source, target = source.get(section) or {}, target.setdefault(section, {})
        target.pop(name, None)
        target |= {name: copy.deepcopy(source[name])} if name in source else {}
    return earlier


def _to_replay(run: dict[str, Any], today: EnvNamed) -> dict[str, Any] | None:
    if not isinstance(run["source"], str):
        raise ConfigError("flows.replay needs from=RUN: a run's folder, its name, or `latest`.")
    run["source"] = str(find_run(run["source"]))
    if earlier := earlier_settings(run["source"]):
        if earlier.get("flow") in ("audit", "replay"):
            raise ConfigError(f"from={run['source']} had no model, so nothing to replay. Name a smoke or an eval.")
        earlier["run"] |= {"dir": None, "resume": False}
        earlier["env"] |= _todays_pin(earlier["env"], today(earlier["env"]["name"]))
        earlier["checks"] = {}
    return earlier


def _todays_pin(stored: dict[str, Any], today: EnvSettings | None) -> dict[str, Any]:
    """A folder or a submodule moves by itself. A version or a `rev` moves in its option's file."""
    if not today or (today.path, _name(today.requirement)) != (stored["path"], _name(stored["requirement"])):
        return {"rev": None}
    beside = {_name(each): each for each in (*stored.get("also_install", ()), *today.also_install)}
    moved = {"rev": today.rev, "requirement": today.requirement, "python": today.python or stored.get("python")}
    return moved | {"also_install": list(beside.values())}


def _name(requirement: str | None) -> str:
    return re.split(r"[^\w.-]", requirement or "")[0]
