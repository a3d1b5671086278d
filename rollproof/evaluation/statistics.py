"""An eval's estimates. Attempts at one task are not independent, so the task is the unit."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel
from scipy import special

CONFIDENCE = 0.95


class Estimate(BaseModel):
    mean: float
    low: float | None
    high: float | None
    """None with a single task."""

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({CONFIDENCE:.0%} interval {self.low:.3f} to {self.high:.3f})"
        return f"{self.mean:.3f}{interval}"


def estimate(task_means: Sequence[float], reward_range: tuple[float, float]) -> Estimate:
    """Korn and Graubard's interval: Clopper and Pearson's, at the sample size that the spread between tasks implies.

    It nears the t interval in the middle of the range. Near its ends, or where all tasks agree, that one would be too
    narrow, down to no width at all.
    """
    means, tasks = np.array(task_means), len(task_means)
    if tasks < 2:
        return Estimate(mean=means.mean(), low=None, high=None)
    lowest, highest = min(reward_range[0], means.min()), max(reward_range[1], means.max())
    shares = (means - lowest) / (highest - lowest)
    share, tail = shares.mean(), (1 - CONFIDENCE) / 2
    size = tasks
    if np.ptp(shares) > 1e-9:
        size *= share * (1 - share) / shares.var(ddof=1) * (special.ndtri(tail) / special.stdtrit(tasks - 1, tail)) ** 2
    if min(np.sum(shares > 0), np.sum(shares < 1)) < 10:  # too few tasks leave one end to show how far they can
        size = min(size, tasks)
    hits, misses = share * size, (1 - share) * size
    low = lowest + (highest - lowest) * (special.betaincinv(hits, misses + 1, tail) if hits else 0)
    high = lowest + (highest - lowest) * (special.betaincinv(hits + 1, misses, 1 - tail) if misses else 1)
    return Estimate(mean=means.mean(), low=low, high=high)


def pass_at(k: int, attempts: int, passed: Sequence[int]) -> float:
    """The chance that some of k attempts passes, without bias: over all ways to choose k of a task's attempts."""
    missed = attempts - np.array(passed)[:, None]
    return float(1 - np.prod(np.clip(missed - np.arange(k), 0, None) / (attempts - np.arange(k)), axis=1).mean())
