"""What a file in `conf/sweep/` may say."""

# ruff: noqa: RUF012  (pydantic copies a mutable default)

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from rollproof.config.section import Section
from rollproof.errors import suggest
from rollproof.keys import flatten
from rollproof.regression import Thresholds

MOST_CELLS = 500
SEED = "run.seed"
_INSTEAD = {SEED: "seeds", "run.experiment": "experiment", "flow": "flow"}
_NOT_FOR_CELLS = {*_INSTEAD, "run.dir", "run.resume", "run.source", "dry_run"}

Overrides = dict[str, Any]


class RaySettings(Section):
    address: Annotated[str, Field(min_length=1)] | None = None
    """`local` starts a cluster on this machine's loopback, and `HOST:PORT` or `ray://…` joins one. null uses no Ray."""
    cpus: PositiveFloat = 2
    """For each cell."""
    gpus: NonNegativeFloat | None = None
    """For each cell. null asks for one for each of the trainer's ranks if the cell runs on CUDA, and else for none."""

    @field_validator("address")
    @classmethod
    def _is_named(cls, address: str | None) -> str | None:
        if address not in (None, "local") and ":" not in str(address):
            raise ValueError("must be local, HOST:PORT or ray://HOST:PORT")
        return address


class SweepSettings(Section):
    name: str
    """The file's."""
    flow: Literal["smoke", "evaluate"] = "smoke"
    """What each cell runs."""
    matrix: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    """Any groups and keys, each with its values. Every combination is a cell."""
    seeds: Annotated[list[int], Field(min_length=1)] = [0]
    exclude: list[Annotated[Overrides, Field(min_length=1)]] = []
    """A cell that has all the values of one of these is left out."""
    overrides: Overrides = {}
    """For every cell."""
    environments: dict[str, Overrides] = {}
    """For the cells of one environment."""
    trend_tasks: PositiveInt = 32
    """The size of a smoke's own two evals. `eval.tasks` and `eval.attempts` size the eval that is compared."""
    thresholds: Thresholds = Thresholds()
    bisect: bool = True
    """After an alarm in a cell whose environment moved, look for the commit."""
    deadline_hours: PositiveFloat | None = None
    cron: str | None = None
    """When `flows.serve` starts it, in UTC."""
    notify: Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9-]+$")] | None = None
    """A Prefect notification block, as `slack-webhook/NAME`."""
    notify_on: Literal["problem", "always"] = "problem"
    experiment: Annotated[str, Field(min_length=1)] = "rollproof"
    """The MLflow experiment of the sweep, its cells and their baselines."""
    ray: RaySettings = RaySettings()

    command: Overrides = {}
    """Set by the command: its overrides for cells. They win, and one on a key of the matrix replaces that axis."""
    dir: str | None = None
    """Set by `run.dir`. null makes a folder under `ROLLPROOF_HOME/sweeps`."""
    resume: bool = False
    """Set by `run.resume`: go on in `dir`, or else with the latest sweep of this name."""
    dry_run: bool = False

    def combinations(self) -> Iterator[tuple[Overrides, Overrides]]:
        """Each cell's place in the matrix, and all of its overrides."""
        axes = {key: [self.command[key]] if key in self.command else values for key, values in self._axes.items()}
        for values in itertools.product(*axes.values()):
            place = dict(zip(axes, values, strict=True))
            if not any(all(place[key] == value for key, value in rule.items()) for rule in self.exclude):
                shared = dict(flatten(self.overrides))
                own = self.environments.get(str((shared | place | self.command).get("env")), {})
                yield place, shared | dict(flatten(own)) | place | self.command

    @property
    def _axes(self) -> dict[str, list[Any]]:
        return self.matrix | {SEED: self.seeds}

    @field_validator("cron")
    @classmethod
    def _has_five_fields(cls, cron: str | None) -> str | None:
        if cron is not None and len(cron.split()) != 5:
            raise ValueError('must have five fields, as "0 2 * * *" has')
        return cron

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (count := math.prod(map(len, self._axes.values()))) > MOST_CELLS:
            raise ValueError(f"the matrix has {count} cells, and the limit is {MOST_CELLS}")
        for key, values in self._axes.items():
            if twice := [value for value in values if values.count(value) > 1]:
                raise ValueError(f"{key} lists {twice[0]} twice")
        for given in (self.matrix, self.overrides, *self.environments.values()):
            for key in _NOT_FOR_CELLS.intersection(dict(flatten(given))):
                raise ValueError(f"a cell cannot set {key}" + (f". Use `{_INSTEAD[key]}`" if key in _INSTEAD else ""))
        for key, value in (pair for rule in self.exclude for pair in rule.items()):
            if key not in self._axes:
                raise ValueError(f"exclude names {key}, which is not in the matrix. {suggest(key, self._axes)}")
            if value not in self._axes[key]:
                hint = suggest(value, map(str, self._axes[key]))
                raise ValueError(f"exclude names {key}={value}, which is not in the matrix. {hint}")
        named = [str(env) for env in self.matrix.get("env") or [self.overrides.get("env")] if env]
        for env in self.environments.keys() - set(named):
            raise ValueError(f"environments names {env}, which no cell has as its env. {suggest(env, named)}")
        return self
