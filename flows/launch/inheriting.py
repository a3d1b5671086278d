"""A replay, and a run that resumes, start from a stored run's settings. The command line names only what changes."""

import copy
from collections.abc import Sequence
from typing import Any

from rollproof.errors import ConfigError
from rollproof.run_folder import earlier_settings, find_run


def inherit(flow: str, loaded: dict[str, Any], given: Sequence[str]) -> dict[str, Any]:
    """`given` has the keys that the command line names."""
    run = loaded["run"]
    earlier = None
    if flow == "replay" and isinstance(run, dict):
        earlier = _to_replay(run)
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


def _to_replay(run: dict[str, Any]) -> dict[str, Any] | None:
    if not isinstance(run["source"], str):
        raise ConfigError("flows.replay needs from=RUN: a run's folder, its name, or `latest`.")
    run["source"] = str(find_run(run["source"]))
    if earlier := earlier_settings(run["source"]):
        if earlier.get("flow") in ("audit", "replay"):
            raise ConfigError(f"from={run['source']} had no model, so nothing to replay. Name a smoke or an eval.")
        earlier["run"] |= {"dir": None, "resume": False}
        earlier["env"]["rev"] = None  # today's pin, unless the command names another
        earlier["checks"] = {}
    return earlier
