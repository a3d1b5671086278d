"""What a sweep found, as `sweep.json` holds it. It passes between machines, so runs have their MLflow ids too."""

from collections import Counter
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from rollproof.bisect.search import Bisection
from rollproof.checks.verdict import Verdict
from rollproof.regression import Comparison
from rollproof.report.tracking.record import current_copy
from rollproof.store.stored_run import StoredRun

RESULT = "sweep.json"

Stage = Literal["measure", "confirm", "bisect"]
Status = Literal["broke", "alarm", "fail", "suspect", "incomparable", "inconclusive", "not_run", "new_baseline", "pass"]
SweepVerdict = Literal["broke", "fail", "inconclusive", "pass"]
VERDICTS: dict[Status, SweepVerdict] = {
    "broke": "broke",
    "alarm": "fail",
    "fail": "fail",
    "suspect": "inconclusive",
    "incomparable": "inconclusive",
    "inconclusive": "inconclusive",
    "not_run": "inconclusive",
    "new_baseline": "pass",
    "pass": "pass",
}
"""The worst first."""


class Stored(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")


class RunLink(Stored):
    folder: str
    mlflow_run_id: str | None

    @classmethod
    def of(cls, run: StoredRun) -> Self:
        copy = current_copy(run.folder)
        return cls(folder=str(run.folder), mlflow_run_id=copy.run_id if copy else None)


class Reading(Stored):
    """What a cell's runs showed. A baseline is one of these."""

    verdict: Verdict
    checks: dict[str, str]
    failures: dict[str, str]
    """The detail of each check that failed or was inconclusive."""
    pin: dict[str, str]
    """The environment's."""
    commit: str | None
    """One that gives that pin."""
    model: dict[str, str]
    """Identifies the weights before any warm-up."""
    smoke: RunLink | None
    smoke_failures: list[str]
    trained_reward: float | None
    eval: RunLink | None = None
    """The eval that is compared."""
    means: dict[str, float] = {}
    warm_up: str | None = None
    """The MLflow run that holds the weights of that eval, if the cell has a warm-up."""


class CellResult(Stored):
    name: str
    place: dict[str, Any]
    key: str
    fingerprint: str
    """Of its settings, thresholds and pin. A resume keeps a result only if this is unchanged."""
    status: Status = "not_run"
    next: Stage | None = "measure"
    problem: str = ""
    """Why the next stage was not completed."""
    notes: list[str] = []
    reading: Reading | None = None
    baseline: str | None = None
    """Its MLflow run."""
    first: Comparison | None = None
    rerun: Comparison | None = None
    bisection: Bisection | None = None


class Earlier(Stored):
    """A cell in one sweep, for its trend."""

    started: float
    status: Status
    reward: float | None
    trained_reward: float | None


class SweepResult(Stored):
    format_version: int = 1
    id: str
    name: str
    store: str
    experiment: str
    experiment_id: str
    mlflow_run_id: str
    started: float
    cells: list[CellResult]
    trends: dict[str, list[Earlier]] = {}
    """By the cell's name, oldest first, ending with this sweep."""

    @property
    def counts(self) -> dict[Status, int]:
        counted = Counter(cell.status for cell in self.cells)
        return {status: counted[status] for status in VERDICTS if counted[status]}

    @property
    def verdict(self) -> SweepVerdict:
        return VERDICTS[next(iter(self.counts))]
