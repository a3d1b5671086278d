"""The command line of `flows.bisect`."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from flows.launch.compose import compose, expand
from rollproof.bisect.search import short
from rollproof.bisect.settings import BisectSettings
from rollproof.bisect.trials import commits_from
from rollproof.errors import ConfigError, describe_problems, suggest
from rollproof.report.terminal import say

_OWN = ("good", "bad", "flow", "check", "metric", "below", "above")
_FLOWS = ("smoke", "evaluate", "audit", "replay")


def usage() -> str:
    return (
        "good=REV bad=REV are commits, tags or branches of the environment's repository. A commit is bad if\n"
        "  (by default)               its smoke fails; flow=audit and flow=evaluate run those instead\n"
        "  check=NAME                 that check fails\n"
        "  metric=NAME below=VALUE    that metric is below the value; or above=VALUE\n"
        "  from=RUN                   the replay of that run changes\n"
        "Other overrides go to each run. dry_run=true lists the commits.\n"
        "Exit status: 0 a commit is named, 2 bad configuration, 3 a range or a wrong end, 4 an end's run broke."
    )


def prepare(overrides: Sequence[str]) -> list[BisectSettings]:
    """What to run: nothing after a dry run."""
    pairs = [override.partition("=")[::2] for override in overrides]
    own: dict[str, Any] = {key: value for key, value in pairs if key in _OWN}
    rest = [override for override, (key, _) in zip(overrides, pairs, strict=True) if key not in _OWN]
    if not (own.get("good") and own.get("bad")):
        raise ConfigError("flows.bisect needs good=REV and bad=REV. See --help.")
    replays = any(key in ("from", "run.source") for key, _ in pairs)
    flow = own.pop("flow", "replay" if replays else "evaluate" if "engine=api" in rest else "smoke")
    if flow not in _FLOWS:
        raise ConfigError(f"flow={flow} is not one of {', '.join(_FLOWS)}. {suggest(flow, _FLOWS)}")
    expand(rest, multirun=False, advice="A bisection takes one")
    try:
        settings = BisectSettings.model_validate(own | {"run": compose(rest, flow)}, strict=False)
    except ValidationError as error:
        raise ConfigError(describe_problems(error.errors(), _OWN)) from None
    commits = commits_from(settings.run.env, settings.good, settings.bad)
    if not settings.run.dry_run:
        return [settings]
    heading = f"Looks for the first of these {len(commits)} commits at which {settings.symptom}:"
    say("\n".join([heading, *map(short, commits)]), stderr=False)
    return []
