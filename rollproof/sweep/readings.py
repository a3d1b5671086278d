"""From a cell's runs to its reading."""

import contextlib
from typing import Any

from rollproof import pins
from rollproof.config import EnvSettings
from rollproof.errors import ConfigError, RunError
from rollproof.regression.paired import METRICS
from rollproof.regression.side import Side
from rollproof.store.stored_run import StoredRun
from rollproof.sweep.results import Reading, RunLink

_WORST_FIRST = ("fail", "inconclusive", "pass", "waived", "not_applicable")


def reading_of(smoke: StoredRun | None, evaluated: StoredRun | None) -> Reading:
    """A check that both runs have counts with its worse status."""
    runs = [run for run in (smoke, evaluated) if run]
    summaries: list[Any] = [run.summary for run in runs]
    every = (check for summary in summaries for check in summary["checks"])
    checks = {c["name"]: c for c in sorted(every, key=lambda check: -_WORST_FIRST.index(check["status"]))}
    pinned = runs[0].config["pins"]
    return Reading(
        verdict=min((summary["verdict"] for summary in summaries), key=_WORST_FIRST.index),
        checks={name: check["status"] for name, check in checks.items()},
        failures={name: c["detail"] for name, c in checks.items() if c["status"] in ("fail", "inconclusive")},
        pin={name: fact for name, fact in pinned["env"].items() if isinstance(fact, str)},
        commit=commit_of(runs[0]),
        model={name: fact for name in ("revision", "weights_sha256") if (fact := pinned["model"].get(name))},
        smoke=RunLink.of(smoke) if smoke else None,
        smoke_failures=[c["name"] for c in summaries[0]["checks"] if smoke and c["status"] == "fail"],
        trained_reward=summaries[0]["metrics"].get("eval/reward") if smoke else None,
        eval=RunLink.of(evaluated) if evaluated else None,
        means=means_of(evaluated) if evaluated else {},
    )


def means_of(run: StoredRun) -> dict[str, float]:
    """As a comparison counts them."""
    return {str(name): float(mean) for name, mean in Side(run, None).means[list(METRICS)].mean().dropna().items()}


def commit_of(run: StoredRun) -> str | None:
    """A folder's pin names no commit, but the folder may be just as `HEAD` has it."""
    pin = run.config["pins"]["env"]
    if "commit" in pin or "worktree" in pin:
        return pin.get("commit")  # type: ignore[no-any-return]
    with contextlib.suppress(ConfigError, RunError):
        at_head = pins.resolve(EnvSettings.model_validate(run.config["env"] | {"rev": "HEAD"}))
        if at_head.content_hash == pin.get("content_hash"):
            return at_head.commit
    return None


def content(pin: dict[str, str]) -> dict[str, str]:
    """What decides the installed code, wherever it was fetched from."""
    beside = {"repository", "subdirectory"} | ({"commit"} if pin["kind"] == "folder" else set())
    return {name: fact for name, fact in pin.items() if name not in beside}
