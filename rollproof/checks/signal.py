"""Was there anything to learn from?"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from rollproof.checks.verdict import Check
from rollproof.episode import TrainEpisode

NAME = "learning_signal"


def check_signal(episodes: Sequence[TrainEpisode], grad_norms: Mapping[str, float]) -> Check:
    """`grad_norms` is by the name of each update."""
    for update, norm in grad_norms.items():
        if not math.isfinite(norm):
            return Check(NAME, "fail", f"the gradient of {update} was not finite, so that step was not taken")
    groups = {(episode.step, episode.group) for episode in episodes}
    if varied := {(episode.step, episode.group) for episode in episodes if episode.advantage}:
        return Check(NAME, "pass", f"rewards differed within {len(varied)} of {len(groups)} groups")
    rewards = [episode.reward for episode in episodes if episode.reward is not None]
    if not rewards:
        return Check(NAME, "inconclusive", "no episode was scored")
    return Check(
        NAME,
        "inconclusive",
        f"rewards were equal within all {len(groups)} groups (mean {fmean(rewards):.2f}). If the tasks are too hard, "
        "raise warmup.steps or the limits; if too easy, lower warmup.steps; or raise train.group_size",
    )
