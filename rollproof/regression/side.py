"""One run's part in a comparison: the episodes of one eval."""

from collections.abc import Iterator
from functools import cached_property

import pandas as pd

from rollproof.episode import CAUSES
from rollproof.regression.paired import METRICS
from rollproof.store.stored_run import StoredRun


class Side:
    def __init__(self, run: StoredRun, stage: str | None) -> None:
        evals = run.table("eval")
        self.run, self.stage = run, stage or ("eval_before" if "eval_before" in evals.stage.array else "eval")
        self.episodes = evals[evals.stage == self.stage]
        self.trained = evals[evals.stage == "eval"] if self.stage == "eval_before" else evals[:0]
        """A smoke's eval after training, unless that is the one being compared."""

    @cached_property
    def means(self) -> pd.DataFrame:
        """By task id: each metric, and the share of episodes that each cause truncated."""
        episodes, failed = self.episodes, self.episodes.error.notna()
        values = episodes.assign(
            reward=episodes.reward.fillna(0),
            errors=failed,
            response_tokens=episodes.response_tokens.mask(failed),  # an error ends an episode at no telling length
            **{cause: episodes.truncation_cause == cause for cause in CAUSES},
        )
        return values[[*METRICS, *CAUSES]].astype(float).groupby(episodes.task_id).mean()

    @property
    def checks(self) -> dict[str, str]:
        return {check["name"]: check["status"] for check in (self.run.summary or {}).get("checks", ())}

    def problems(self) -> Iterator[str]:
        """Each completes "The baseline …". What a stopped run has finished is its quickest episodes, not a sample."""
        if self.run.summary is None:
            yield "has no verdict: it broke, was stopped or is still running."
        elif self.episodes.empty:
            yield f"has no {self.stage} episodes."
        else:
            planned = len(self.means) * self.run.config["eval"]["attempts"]
            planned = max(planned, int(self.run.summary["metrics"].get(f"{self.stage}/episodes", 0)))
            if len(self.episodes) < planned:
                yield f"has only {len(self.episodes)} of its {planned} {self.stage} episodes."
