"""A run's record, and its evals."""

from typing import Annotated

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
)

from rollproof.config.section import Section


class RunSettings(Section):
    dir: str | None = None
    """A new or empty folder for the run. null makes one under `ROLLPROOF_HOME/runs`."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Chooses the tasks and seeds the sampling."""
    experiment: Annotated[str, Field(min_length=1)] = "rollproof"
    """The MLflow experiment."""
    resume: bool = False
    """Go on with the smoke or the eval in `run.dir`, playing only what is missing. An eval also repeats its errors."""
    source: str | None = None
    """flows.replay: the stored run. The command line calls it `from`."""
    traces: NonNegativeInt = 200
    """How many episodes become MLflow traces. Past it they are a sample that favours errors and truncations."""


class EvalSettings(Section):
    tasks: PositiveInt = 32
    attempts: PositiveInt = 1
    """Episodes for each task."""
    temperature: NonNegativeFloat | None = None
    """0 is greedy. null takes `sampling.temperature`."""
