"""What `flows.bisect` is asked."""

from typing import Self

from pydantic import model_validator

from rollproof.bisect.symptoms import Crossing, Failing, Symptom
from rollproof.config import Settings
from rollproof.config.section import Section


class BisectSettings(Section):
    good: str
    bad: str
    check: str | None = None
    """A commit is bad if this check fails, whatever the others do."""
    metric: str | None = None
    """A commit is bad if this metric of its run is `below` or `above` a value."""
    below: float | None = None
    above: float | None = None
    run: Settings
    """What runs at each commit."""

    @property
    def symptom(self) -> Symptom:
        if self.metric and self.below is not None:
            return Crossing(self.metric, "below", self.below)
        if self.metric and self.above is not None:
            return Crossing(self.metric, "above", self.above)
        return Failing(self.run.flow, [self.check] if self.check else [])

    @model_validator(mode="after")
    def _asks_one_question(self) -> Self:
        if (self.below is not None) + (self.above is not None) != bool(self.metric):
            raise ValueError("metric=NAME goes with one of below=VALUE and above=VALUE")
        if self.metric and self.check:
            raise ValueError("give either check or metric")
        if self.run.env.rev or self.run.run.dir:
            raise ValueError("each commit is a run of its own, so leave out env.rev and run.dir")
        return self
