"""Do the engine and the trainer hold the same policy?"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from rollproof.checks.verdict import Check
from rollproof.episode import TrainEpisode

NAME = "logprobs_agree"
LIMITS = {"bfloat16": 0.08, "float32": 0.005}


class Gap(NamedTuple):
    size: float
    version: int
    episode_id: str
    call: int
    token: int


def gaps(episodes: Iterable[TrainEpisode]) -> Iterator[Gap]:
    """One for each sampled token that the trainer has scored. NaN counts as infinite, so that it cannot pass."""
    for episode in episodes:
        for index, (call, tokens) in enumerate(zip(episode.calls, episode.tokens, strict=True)):
            if tokens.trainer_logprobs is not None:
                for at, (engine, trainer) in enumerate(zip(tokens.logprobs, tokens.trainer_logprobs, strict=True)):
                    size = abs(engine - trainer)
                    yield Gap(math.inf if math.isnan(size) else size, call.version, episode.episode_id, index, at)


def check_logprobs(episodes: Iterable[TrainEpisode], versions: Sequence[int], limit: float) -> Check:
    by_version: dict[int, list[Gap]] = defaultdict(list)
    for gap in gaps(episodes):
        by_version[gap.version].append(gap)
    means = {version: fmean(gap.size for gap in found) for version, found in by_version.items()}
    if over := [version for version, mean in means.items() if mean > limit]:
        first = min(over)
        worst = max(by_version[first])
        cause = (
            "the versions before it agree, so the engine probably kept old weights or an old cache"
            if first > min(means)
            else "check that the engine serves this model, and reports logprobs after temperature"
        )
        return Check(
            NAME,
            "fail",
            f"mean gap {means[first]:.3f} at version {first}, over the limit of {limit:g}; the largest is "
            f"{worst.size:.2f}, in episode {worst.episode_id}, call {worst.call}, token {worst.token}; {cause}",
        )
    if missing := [version for version in versions if version not in means]:
        return Check(NAME, "inconclusive", f"no episode left tokens to compare at version {missing[0]}")
    tokens = sum(map(len, by_version.values()))
    return Check(
        NAME,
        "pass",
        f"largest mean gap {max(means.values()):.3f} (limit {limit:g}), over {len(means)} versions and {tokens} tokens",
    )
