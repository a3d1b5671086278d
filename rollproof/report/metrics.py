"""A batch of episodes as numbers."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np

from rollproof.checks.gaps import engine_gaps
from rollproof.episode import CAUSES, Episode, EvalEpisode, TrainEpisode, Update, varied_groups
from rollproof.keys import plain_name

_RESERVED = {"reward", "train_reward", "flat_groups", "logprob_gap", "served_changed", *Update.__dataclass_fields__}
_RESERVED |= {"reward_low", "reward_high", "sound_reward"}


class _Means:
    """Each name's mean over the records that have a finite value for it."""

    def __init__(self) -> None:
        self._sums: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()

    def add(self, record: Mapping[str, float]) -> None:
        finite = {name: value for name, value in record.items() if math.isfinite(value)}
        self._sums.update(finite)
        self._counts.update(finite.keys())

    def result(self) -> dict[str, float]:
        return {name: self._sums[name] / count for name, count in self._counts.items()}


def episode_metrics(episodes: Iterable[Episode]) -> dict[str, float]:
    """In one pass, so that the episodes need not fit in memory."""
    ours, harness, environment, lengths, count = _Means(), _Means(), _Means(), [], 0
    for episode in episodes:
        count += 1
        ours.add(_numbers(episode))
        harness.add(episode.counts)
        environment.add(episode.metrics)
        if episode.response_tokens is not None:
            lengths.append(episode.response_tokens)
    metrics = ours.result() | {"episodes": count} | (_lengths(lengths) if lengths else {}) | harness.result()
    metrics["truncated_calls"] /= metrics["turns"] or 1
    for name, value in environment.result().items():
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


def _lengths(lengths: Sequence[int]) -> dict[str, float]:
    p50, p95 = np.percentile(lengths, [50, 95]).tolist()
    summary = {"mean": fmean(lengths), "p50": p50, "p95": p95, "max": max(lengths)}
    return {f"response_tokens/{name}": value for name, value in summary.items()}


def _numbers(episode: Episode) -> dict[str, float]:
    # Eval counts an error as 0, so that failing on the hard tasks cannot raise the score.
    rewarded = episode.error is None or isinstance(episode, EvalEpisode)
    return {
        **({"reward": episode.reward or 0.0} if rewarded else {}),
        "errors": episode.error is not None,
        "truncated": episode.truncated,
        **{f"truncated/{cause}": episode.truncation_cause == cause for cause in CAUSES},
        "truncated_calls": sum(call.finish == "length" for call in episode.calls),
        "turns": len(episode.calls),
        "forks": sum(call.forked for call in episode.calls),
    }
