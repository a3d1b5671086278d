"""One stage of one cell, with all that a worker on another machine needs for it."""

from pathlib import Path

from pydantic import BaseModel, Field

from rollproof.config import Settings
from rollproof.pins.places import WORKTREE
from rollproof.subruns import changed
from rollproof.sweep.baselines import Baselines
from rollproof.sweep.cell import Cell
from rollproof.sweep.results import CellResult
from rollproof.sweep.settings import SweepSettings


class Job(BaseModel):
    sweep: SweepSettings
    sweep_id: str
    mlflow_run_id: str
    store: str
    """The MLflow store that holds that run."""
    cell: Cell
    result: CellResult = Field(exclude=True)
    """So far. Prefect does not get it with the job's other fields, since it could pass its limit on parameters."""
    cells: int
    """How many comparisons are judged together at this stage."""
    deadline: float | None

    @property
    def baselines(self) -> Baselines:
        return Baselines(self.sweep.experiment)

    @property
    def fresh_seed(self) -> int:
        return self.cell.fresh_seed(self.sweep_id)

    def smoke(self) -> Settings:
        tasks = min(self.sweep.trend_tasks, self.cell.settings.eval.tasks)
        return changed(self.cell.settings, {"eval.tasks": tasks, "eval.attempts": 1})

    def evaluation(self, warm_up: Path | None, commit: str | None) -> Settings:
        """The eval that is compared. With `commit`, a branch that moves in the meantime changes nothing."""
        settings = self.cell.settings
        weights = {"model.name": str(warm_up), "model.revision": None} if warm_up else {}
        pin = {"env.rev": commit} if commit and settings.env.rev not in (None, WORKTREE) else {}
        return changed(settings, {"flow": "evaluate", "train.steps": 0, "warmup.steps": 0, **weights, **pin})
