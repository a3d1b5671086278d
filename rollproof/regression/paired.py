"""The statistics: Student's t on the differences between two runs' task means. Pure, and fast enough to simulate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat
from scipy import optimize, special

from rollproof.config.section import Section, Share

Metric = Literal["reward", "truncated", "errors", "response_tokens"]
METRICS: tuple[Metric, ...] = get_args(Metric)
TaskMeans = Mapping[Metric, NDArray[np.float64]]
"""For each metric, each task's mean over its attempts, or NaN where that is unknown."""

POWER = 0.9


class Thresholds(Section):
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The chance that any interval misses its true difference, over all metrics and cells together."""
    reward: NonNegativeFloat = 0.05
    """The least change in mean reward that counts."""
    truncated: Share = 0.05
    """The least change in the share of truncated episodes that counts."""
    errors: Share = 0.02
    """The least change in the share of errors that counts."""
    response_tokens: NonNegativeFloat = 0.1
    """The least change in tokens per episode that counts, as a share of the baseline's."""
    min_tasks: Annotated[int, Field(ge=2)] = 8
    """Runs that share fewer tasks cannot be compared."""


@dataclass(frozen=True)
class Change:
    """One metric, over the tasks that have it in both runs."""

    tasks: int
    baseline: float
    candidate: float
    difference: float
    """The candidate's minus the baseline's."""
    low: float
    high: float
    verdict: Literal["regression", "improvement", "neither"]
    """Not `neither` if the interval excludes 0 and the difference is at least the minimum effect."""
    detectable: float | None
    """The least change that would be found 9 times in 10. None if not even the largest would."""


def changes(baseline: TaskMeans, candidate: TaskMeans, thresholds: Thresholds, cells: int = 1) -> dict[Metric, Change]:
    """Both list the same tasks in the same order. A metric that too few tasks have is left out.

    `cells` is how many such comparisons are judged together: `alpha` is divided among all their metrics (Bonferroni).
    """
    found = {}
    for metric in METRICS:
        known = ~np.isnan(baseline[metric] + candidate[metric])
        if known.sum() >= thresholds.min_tasks:
            alpha = thresholds.alpha / (len(METRICS) * cells)
            least = getattr(thresholds, metric)
            found[metric] = _change(metric, baseline[metric][known], candidate[metric][known], alpha, least)
    return found


def _change(
    metric: Metric, before: NDArray[np.float64], after: NDArray[np.float64], alpha: float, least: float
) -> Change:
    differences, tasks, both = after - before, len(before), np.concatenate([before, after])
    baseline, difference = float(before.mean()), float(differences.mean())
    span = max(1.0, float(both.max() - min(both.min(), 0)))  # how far one task can move
    if metric == "response_tokens":
        least *= baseline

    # Differences that are all alike have no spread, and t would call them exact. So, as Bonett and Price do for paired
    # proportions, add a task that rose and one that fell. Where few tasks moved, the next may move the whole span.
    step = max(np.abs(differences).max(), span * np.mean(differences == 0))
    padded = np.append(differences, [step, -step])
    centre, error = float(padded.mean()), float(padded.std(ddof=1) / np.sqrt(len(padded)))
    critical, margin = special.stdtrit(len(padded) - 1, [1 - alpha / 2, POWER]).tolist()
    low, high = max(centre - critical * error, -span), min(centre + critical * error, span)

    def spare(change: float) -> float:
        """Positive if this change would be found. It brings spread of its own: most if a few tasks make all of it."""
        wider = (error**2 + change * (span - change) / tasks) ** 0.5
        return float(change * tasks / len(padded) - max(critical * wider, least) - margin * wider)

    detectable = optimize.brentq(spare, 0, span, xtol=span * 1e-4) if spare(span) > 0 else None
    counts = (low > 0 or high < 0) and abs(difference) >= least
    worse = (difference < 0) == (metric == "reward")
    verdict: Literal["regression", "improvement"] = "regression" if worse else "improvement"
    return Change(
        tasks, baseline, float(after.mean()), difference, low, high, verdict if counts else "neither", detectable
    )
