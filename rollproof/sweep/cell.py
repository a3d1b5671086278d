"""A cell, and what makes it the same cell from one sweep to the next."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel

from rollproof.config import Settings
from rollproof.sweep.settings import SEED

PIN_KEYS = ("env.rev", "env.requirement", "engine.requirement", "engine.python")
"""A sweep is there to judge a change of these, so cells that differ in nothing else have one baseline."""


class Cell(BaseModel):
    sweep: str
    place: dict[str, Any]
    """Its value on each axis of the matrix."""
    settings: Settings

    @property
    def name(self) -> str:
        return " ".join(f"{key}={spelled(value)}" for key, value in self.place.items())

    @property
    def identity(self) -> dict[str, Any]:
        """Other settings may change, and are then reported as what differs from the baseline."""
        parts = {part: getattr(self.settings, part).name for part in ("env", "harness", "engine", "hardware")}
        axes = {key: value for key, value in self.place.items() if key not in PIN_KEYS}
        return {"flow": self.settings.flow, **parts, "model.name": self.settings.model.name, **axes}

    @property
    def key(self) -> str:
        """Finds its baseline."""
        return hashlib.sha256(json.dumps([self.sweep, self.identity], sort_keys=True).encode()).hexdigest()[:32]

    def fresh_seed(self, sweep_id: str) -> int:
        """One that its baseline has not used, and another in each sweep."""
        drawn = int(hashlib.sha256(f"{sweep_id} {self.name}".encode()).hexdigest(), 16)
        return int(self.place[SEED] + 1 + drawn % 2**30) % 2**32


def spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
