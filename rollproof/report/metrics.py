"""A batch of episodes as numbers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from rollproof.checks.gaps import engine_gaps
from rollproof.episode import CAUSES, Episode, EvalEpisode, TrainEpisode, Update, varied_groups
from rollproof.keys import plain_name

_RESERVED = {"reward", "train_reward", "flat_groups", "logprob_gap", "served_changed", *Update.__dataclass_fields__}


def episode_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    calls = [call for episode in episodes for call in episode.calls]
    lengths = [episode.response_tokens for episode in episodes]
    # Eval counts an error as 0, so that failing on the hard tasks cannot raise the score.
    rewards = [e.reward or 0.0 for e in episodes if e.error is None or isinstance(e, EvalEpisode)]
    metrics = {
        **({"reward": fmean(rewards)} if rewards else {}),
        "episodes": len(episodes),
        "errors": fmean(episode.error is not None for episode in episodes),
        "truncated": fmean(episode.truncated for episode in episodes),
        **{f"truncated/{cause}": fmean(e.truncation_cause == cause for e in episodes) for cause in CAUSES},
        "truncated_calls": sum(call.finish == "length" for call in calls) / max(len(calls), 1),
        "turns": len(calls) / len(episodes),
        "forks": sum(call.forked for call in calls) / len(episodes),
        "response_tokens/mean": fmean(lengths),
        "response_tokens/p50": float(np.percentile(lengths, 50)),
        "response_tokens/p95": float(np.percentile(lengths, 95)),
        "response_tokens/max": max(lengths),
        **_means(episode.counts for episode in episodes),
    }
    for name, value in _means(episode.metrics for episode in episodes).items():
        name = plain_name(name)
        metrics[f"env/{name}" if name in metrics or name in _RESERVED else name] = value
    return metrics


def training_metrics(episodes: Sequence[TrainEpisode]) -> dict[str, float]:
    groups = [{episode.group for episode in some} for some in (varied_groups(episodes), episodes)]
    metrics = {"flat_groups": 1 - len(groups[0]) / len(groups[1])}
    if rewards := [episode.train_reward for episode in episodes if episode.train_reward is not None]:
        metrics["train_reward"] = fmean(rewards)
    if sizes := [gap.size for gap in engine_gaps(episodes)]:
        metrics["logprob_gap"] = fmean(sizes)
    return metrics


def _means(records: Iterable[dict[str, float]]) -> dict[str, float]:
    values = defaultdict(list)
    for record in records:
        for name, value in record.items():
            if math.isfinite(value):
                values[name].append(value)
    return {name: fmean(found) for name, found in values.items()}
