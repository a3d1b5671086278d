"""With `env=verifiers`, `env.args.taskset` can say where the package is, and the package what the taskset is called."""

import re
import tomllib
from typing import Any

from rollproof.paths import SHIPPED, expand

BRIDGE_ENTRY = "verifiers_bridge:Verifiers"
_EXAMPLE = SHIPPED / "envs" / "verifiers-bridge" / "example"


def with_package(env: dict[str, Any]) -> dict[str, Any]:
    """The same settings with the package in `path` or `requirement`, and only an id in `args.taskset`."""
    if not isinstance(args := env.get("args", {}), dict) or not isinstance(taskset := args.get("taskset") or "", str):
        return env
    path, requirement = env.get("path"), env.get("requirement")
    if not (taskset or path or requirement):
        path, args = str(_EXAMPLE), args | {"solution": args.get("solution") or ["{answer}"]}
    elif "==" in taskset:
        path, requirement, taskset = None, taskset, ""
    elif taskset.startswith((".", "/", "~")) or (taskset and not (path or requirement) and expand(taskset).is_dir()):
        path, requirement, taskset = taskset, None, ""
    if not (path or requirement):
        raise ValueError(
            f"env=verifiers needs a package for {taskset}: set env.args.taskset to its folder, "
            "or to an exact version as in name==1.2"
        )
    taskset = taskset or (_project_name(str(path)) if path else re.split(r"[^\w.-]", str(requirement))[0])
    return env | {"path": path, "requirement": requirement, "args": args | {"taskset": taskset}}


def _project_name(path: str) -> str:
    folder = expand(path).resolve()
    try:
        return str(tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig"))["project"]["name"])
    except OSError, ValueError, KeyError, TypeError:  # a submodule may not be checked out, and the pin says the rest
        return folder.name
