"""From what a comparison found to an alarm, in two stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rollproof.regression.paired import Change, Metric

Status = Literal["no_regression", "regression", "incomparable"]
Decision = Literal["clear", "suspect", "unconfirmed", "alarm", "incomparable"]


@dataclass(frozen=True)
class Outcome:
    """The part of a comparison that decides."""

    changes: Mapping[Metric, Change]
    checks: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    """Each check whose status changed: the baseline's and the candidate's, or None where a run lacks it."""
    problems: Sequence[str] = ()
    """Why the metrics do not settle the question."""

    @property
    def regressions(self) -> list[Metric]:
        return [metric for metric, change in self.changes.items() if change.verdict == "regression"]

    @property
    def started_failing(self) -> list[str]:
        return [name for name, (_, status) in self.checks.items() if status == "fail"]

    @property
    def status(self) -> Status:
        if self.regressions or self.started_failing:
            return "regression"
        return "incomparable" if self.problems else "no_regression"


def changed_checks(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str | None, str | None]]:
    return {name: (old.get(name), new.get(name)) for name in {**old, **new} if old.get(name) != new.get(name)}


def decide(first: Outcome, rerun: Outcome | None = None) -> Decision:
    """A cell of a sweep.

    Compare with `cells` set to the sweep's size, and call `decide(first)`. For each `suspect`, run the baseline and the
    candidate again, on a seed that neither has used; compare those with `cells` set to the number of suspects; and call
    `decide(first, rerun)`. It is an `alarm` if the same metric regressed both times, and otherwise `unconfirmed`.

    A check that starts to fail is an `alarm` at once.
    """
    if first.started_failing:
        return "alarm"
    if not first.regressions:
        return "incomparable" if first.problems else "clear"
    if rerun is None:
        return "suspect"
    if rerun.started_failing or set(first.regressions) & set(rerun.regressions):
        return "alarm"
    return "incomparable" if rerun.problems else "unconfirmed"
