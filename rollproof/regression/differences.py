"""What differs between two runs, besides their results."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from rollproof.keys import flatten

Kind = Literal["pins", "packages", "config", "hardware"]

# Where things are kept, and how they are reported. An environment's content is in its pin.
_NOISE = {"run.dir", "run.experiment", "run.resume", "run.traces", "dry_run", "env.path"}


@dataclass(frozen=True)
class Difference:
    kind: Kind
    key: str
    baseline: Any
    candidate: Any
    """None where a run lacks the key."""


def differences(baseline: Mapping[str, Any], candidate: Mapping[str, Any]) -> list[Difference]:
    """Of two runs' configs."""
    before, after = _facts(baseline), _facts(candidate)
    keys = [key for key in before | after if key not in _NOISE and before.get(key) != after.get(key)]
    found = [Difference(_kind(key), key.removeprefix("pins."), before.get(key), after.get(key)) for key in keys]
    return sorted(found, key=lambda difference: difference.kind)


def _facts(config: Mapping[str, Any]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for key, value in flatten(config):
        if _kind(key) == "packages" and isinstance(value, list):
            facts |= {
                f"{key}.{name}": version or "installed" for name, _, version in (v.partition("==") for v in value)
            }
        elif value != {}:
            facts[key] = value
    return facts


def _kind(key: str) -> Kind:
    if key.startswith(("hardware.", "pins.machine.", "pins.gpus.")):
        return "hardware"
    if not key.startswith("pins."):
        return "config"
    return "packages" if "packages" in key.split(".") else "pins"
