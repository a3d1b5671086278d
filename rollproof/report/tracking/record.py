"""The files of a run's folder that tracking is made from. The run writes two of them, and its mirror the third."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from rollproof.errors import RunError
from rollproof.report.tracking.address import store_name
from rollproof.store.files import write_atomically

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
METRICS = "metrics.jsonl"


class _File(BaseModel):
    FILE: ClassVar[str]

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        file = folder / cls.FILE
        try:
            return cls.model_validate(json.loads(file.read_bytes())) if file.exists() else None
        except (ValidationError, ValueError) as error:
            raise RunError(f"{file} is damaged: {error}") from None

    def write(self, folder: Path) -> None:
        write_atomically(folder / self.FILE, json.dumps(self.model_dump(), indent=2).encode())


class Record(_File):
    FILE = "run.json"

    id: str
    """Finds the run in any store, wherever its folder has been moved."""
    name: str
    experiment: str
    tags: dict[str, str]
    status: Status
    """`RUNNING` in the folder of a run that is gone means that it was killed."""
    started: float
    ended: float | None = None


class Copy(BaseModel):
    """The run in one store."""

    experiment_id: str
    run_id: str
    files: dict[str, str] = {}
    """The version of each file that was uploaded. Empty while it is being uploaded."""


class Copies(_File):
    FILE = "mlflow.json"

    stores: dict[str, Copy] = {}


def current_copy(folder: Path) -> Copy | None:
    return (Copies.read(folder) or Copies()).stores.get(store_name())


class Point(BaseModel):
    name: str
    value: float
    step: int
    time: float | None
    """None if it was worked out afterwards."""


def append_metrics(folder: Path, metrics: Mapping[str, float], step: int) -> None:
    now = time.time()
    points = (Point(name=name, value=value, step=step, time=now) for name, value in metrics.items())
    with (folder / METRICS).open("ab") as file:
        file.write(b"".join(to_json(point.model_dump(), inf_nan_mode="strings") + b"\n" for point in points))


def read_metrics(folder: Path) -> list[Point]:
    lines = _whole_lines(folder).splitlines()
    try:
        return [Point.model_validate(json.loads(line)) for line in lines if line.strip()]
    except ValueError as error:
        raise RunError(f"{folder / METRICS} is damaged: {error}") from None


def open_metrics(folder: Path) -> None:
    """Start the file, or make it fit to be continued."""
    (folder / METRICS).touch()
    write_atomically(folder / METRICS, _whole_lines(folder))


def write_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    write_atomically(folder / "summary.json", to_json(summary, indent=2, inf_nan_mode="null", fallback=float))


def _whole_lines(folder: Path) -> bytes:
    """The last line may be in the writing, or cut by a kill."""
    content = (folder / METRICS).read_bytes()
    return content[: content.rfind(b"\n") + 1]
