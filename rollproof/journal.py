"""What a smoke has measured, kept in its folder as it goes, so that a run that resumes is judged on all of it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from rollproof import load_run
from rollproof.checks.finding import Result
from rollproof.errors import RunError
from rollproof.report.tracking.record import read_metrics, write_summary
from rollproof.run import Run
from rollproof.store.files import write_atomically


class Journal:
    """A fact is a JSON file under `evidence/`, by its name and the step that it belongs to."""

    def __init__(self, run: Run) -> None:
        self._run, self._folder = run, run.folder / "evidence"
        self._logged = {(point.name, point.step) for point in read_metrics(run.folder)}

    def write(self, name: str, step: int, fact: object) -> None:
        write_atomically(self._folder / f"{name}-{step:05}.json", to_json(fact, inf_nan_mode="constants"))

    def read(self, name: str, kind: Any) -> dict[int, Any]:
        """By step, in order."""
        facts = {}
        for file in self._folder.glob(f"{name}-*.json"):
            try:
                facts[int(file.stem.rpartition("-")[2])] = _reader(kind).validate_json(file.read_bytes())
            except (ValidationError, ValueError) as error:
                raise RunError(f"{file} is damaged, and the verdict needs it: {error}") from None
        return dict(sorted(facts.items()))

    def audited(self, results: Sequence[Result]) -> list[Result]:
        """The audit is played again on a resume. What it found before still stands."""
        earlier = self.read("audit", list[Result]).get(0, [])
        self.write("audit", 0, [*earlier, *(r for r in results if r.finding.status == "fail" and r not in earlier)])
        return with_failures(results, earlier)

    def log(self, prefix: str, metrics: Mapping[str, float], step: int) -> None:
        """As `Run.log`, but for the points that an earlier sitting logged."""
        self._run.log(prefix, self._new(prefix, metrics, step), step)

    def report(self, stage: str, step: int, metrics: Mapping[str, float]) -> None:
        if self._new(stage, metrics, step).keys() == metrics.keys():
            self._run.report(stage, step, metrics)
        else:
            self.log(stage, metrics, step)
            self._run.rows.append((f"step {step}" if stage == "train" else stage.replace("_", " "), metrics))

    def complete_summary(self) -> None:
        """`Run` knows only the metrics of this sitting."""
        if self._logged and (summary := load_run(self._run.folder).summary):
            metrics = {point.name: point.value for point in read_metrics(self._run.folder)}
            write_summary(self._run.folder, summary | {"metrics": metrics})

    def _new(self, prefix: str, metrics: Mapping[str, float], step: int) -> dict[str, float]:
        return {name: value for name, value in metrics.items() if (f"{prefix}/{name}", step) not in self._logged}


def with_failures(results: Sequence[Result], earlier: Iterable[Result]) -> list[Result]:
    """A check that failed earlier in the run fails it, unless it is waived."""
    failed = {result.name: result for result in earlier if result.finding.status == "fail"}
    return [r if r.finding.status in ("fail", "waived") else failed.get(r.name, r) for r in results]


@functools.cache
def _reader(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
