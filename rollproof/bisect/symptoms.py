"""What makes a run bad."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from rollproof.errors import suggest
from rollproof.store.stored_run import StoredRun

Judgement = tuple[Literal["good", "bad", "skipped"], str]


class Symptom(Protocol):
    """As text, it completes "the first commit at which …"."""

    def judge(self, run: StoredRun) -> Judgement: ...


@dataclass(frozen=True)
class Failing:
    flow: str
    checks: Sequence[str] = ()
    """Any one of these. Without names, any check at all."""

    def __str__(self) -> str:
        if self.checks:
            return f"{' or '.join(self.checks)} fails"
        return {"replay": "the replay changes", "evaluate": "the eval fails"}.get(self.flow, f"the {self.flow} fails")

    def judge(self, run: StoredRun) -> Judgement:
        assert run.summary
        every = {check["name"]: check for check in run.summary["checks"]}
        if missing := [name for name in self.checks if name not in every]:
            return "skipped", f"the run has no check {missing[0]}. {suggest(missing[0], every)}"
        watched = [every[name] for name in self.checks or every]
        for check in (check for check in watched if check["status"] == "fail"):
            return "bad", f"{check['name']}: {check['detail']}"
        for check in (check for check in watched if check["status"] == "inconclusive"):
            return "skipped", f"{check['name']} is inconclusive: {check['detail']}"
        return "good", "it does not fail"


def logged(run: StoredRun, metric: str) -> float | None:
    return (run.summary or {})["metrics"].get(metric)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Crossing:
    metric: str
    side: Literal["below", "above"]
    threshold: float
    value_of: Callable[[StoredRun, str], float | None] = logged

    def __str__(self) -> str:
        return f"{self.metric} is {self.side} {self.threshold:.4g}"

    def judge(self, run: StoredRun) -> Judgement:
        assert run.summary
        if (value := self.value_of(run, self.metric)) is None:
            return "skipped", f"the run has no {self.metric}. {suggest(self.metric, run.summary['metrics'])}"
        crossed = value < self.threshold if self.side == "below" else value > self.threshold
        return "bad" if crossed else "good", f"{self.metric} is {value:.4g}"
