"""Every check of a run, the user's own among them."""

import importlib
import runpy
import traceback
from collections.abc import Callable
from typing import get_args

from rollproof import audit
from rollproof.checks import logprobs, shares, signal, template, tokens, updates, weights
from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding, Result, Scope, Status
from rollproof.config import CheckSettings
from rollproof.errors import ConfigError, suggest

Check = Callable[[Evidence], Finding]

_BY_SCOPE: dict[Scope, list[Check]] = {
    "any_trainer": [
        template.template_extends,
        template.template_keeps_text,
        shares.truncation_in_budget,
        shares.errors_in_budget,
        shares.model_rewards_in_range,
        signal.learning_signal,
    ],
    "rollproof": [
        tokens.prompts_intact,
        tokens.tokens_intact,
        tokens.finish_reasons_agree,
        logprobs.logprobs_agree,
        logprobs.sampling_is_fair,
        signal.siblings_differ,
        weights.weights_synced,
        logprobs.packing_is_exact,
        updates.gradients_finite,
        updates.updates_survive_rounding,
        updates.update_follows_reward,
    ],
}
RUN_CHECKS = {check.__name__: (scope, check) for scope, checks in _BY_SCOPE.items() for check in checks}


def load_checks(settings: CheckSettings) -> dict[str, tuple[Scope, Check]]:
    """The run's checks, without the audit's. Raises `ConfigError` for a name or a function that does not exist."""
    checks = dict(RUN_CHECKS)
    for name, entry in settings.extra.items():
        if name in RUN_CHECKS or name in audit.NAMES:
            raise ConfigError(f"checks.extra.{name} has the name of a built-in check. Choose another.")
        checks[name] = "any_trainer", _load(f"checks.extra.{name}={entry}", entry)
    known = [*audit.NAMES, *checks]
    for name in settings.waive:
        if name not in known:
            raise ConfigError(f"checks.waive.{name} is not a check. {suggest(name, known)}")
    return checks


def run_checks(evidence: Evidence) -> list[Result]:
    waived = evidence.settings.checks.waive
    return [
        Result(name, scope, Finding("waived", waived[name]) if name in waived else _run(check, evidence))
        for name, (scope, check) in load_checks(evidence.settings.checks).items()
    ]


def _run(check: Check, evidence: Evidence) -> Finding:
    """A check that breaks has shown nothing, and must not cost the other findings."""
    try:
        finding = check(evidence)
    except Exception, SystemExit:
        return Finding("inconclusive", f"The check itself broke: {traceback.format_exc(limit=-1).strip()}")
    if not isinstance(finding, Finding) or finding.status not in set(get_args(Status)) - {"waived"}:
        return Finding(
            "inconclusive", f"The check returned {finding!r:.200}, which is not a Finding with a valid status"
        )
    return finding


def _load(key: str, entry: str) -> Check:
    source, _, name = entry.rpartition(":")
    try:
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{key} cannot be loaded as file.py:function or module:function: {error!r}") from error
    functions: dict[str, Check] = {name: value for name, value in names.items() if callable(value)}
    if name not in functions:
        raise ConfigError(f"{key}: {source} has no function {name}. {suggest(name, functions)}")
    return functions[name]
