"""A prime-rl config's environments as `env.args`. Older configs say `id` and `args`, newer ones have an `env` table."""

from typing import Any

from rollproof.errors import ConfigError
from rollproof.importing.table import Table

_LOCAL_RUNTIMES = ("subprocess", "docker", "podman", "apptainer")


def id_of(source: Table) -> str:
    return str(source.peek("env.taskset.id") or source.peek("id") or "")


def _name_of(source: Table) -> str:
    return str(source.peek("name") or id_of(source))


def choose(sources: list[Table], wanted: str | None) -> Table:
    if not sources:
        raise ConfigError("It has no [[orchestrator.train.source]] or [[orchestrator.env]], so no environment.")
    if chosen := [source for source in sources if wanted in (None, _name_of(source))]:
        return chosen[0]
    raise ConfigError(f"--source {wanted} is not one of {', '.join(map(_name_of, sources))}.")


def taskset_of(source: Table) -> tuple[str, dict[str, Any]]:
    source.take(str, "name")
    if not (name := source.take(str, "env.taskset.id", "id")):
        raise ConfigError("An environment in it has no id.")
    return name, source.take(dict, "env.taskset", "args") or {}


def env_args(source: Table, notes: list[str]) -> dict[str, Any]:
    args: dict[str, Any] = dict(zip(("taskset", "options"), taskset_of(source), strict=True))
    if not isinstance(source.peek("env"), dict):
        return args
    tables = {name: value for name, value in source.values["env"].items() if isinstance(value, dict)}
    role = next((name for name, table in tables.items() if table.keys() & {"harness", "runtime"}), "agent")
    if harness := source.take(dict, f"env.{role}.harness"):
        args["harness"] = harness
    else:
        notes.append("It names no harness. prime-rl would take the package's own or else bash: see env.args.harness.")
    runtime = tables.get(role, {}).get("runtime")
    if isinstance(runtime, dict) and runtime.get("type") in _LOCAL_RUNTIMES:
        args["runtime"] = source.take(dict, f"env.{role}.runtime")
    else:
        args["runtime"] = "docker"
        notes.append("Its runtime is in a vendor's cloud, so env.args.runtime=docker stands in for it.")
    # What is left of the runtime stays behind, to be listed.
    rest = {name: source.values["env"].pop(name) for name in list(source.values["env"]) if name != role}
    agent = {name: tables[role].pop(name) for name in list(tables.get(role, ())) if name != "runtime"}
    return args | {"config": rest | ({role: agent} if agent else {})}
