"""From rewards to advantages: the truncation penalty, then each episode against its group's mean."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable

from rollproof.episode import Cause, TrainEpisode


def assign_advantages(episodes: Iterable[TrainEpisode], penalty: float | None, causes: Collection[Cause]) -> None:
    """An episode counts once, however many branches it has. One that ended in an error gets no advantage."""
    groups: dict[int, list[tuple[TrainEpisode, float]]] = defaultdict(list)
    for episode in episodes:
        if (reward := episode.reward) is None:
            continue
        if penalty is not None and any(cause in causes for cause in episode.causes):
            reward = penalty if penalty < 0 else min(reward, reward * penalty)
        episode.train_reward = reward
        groups[episode.group].append((episode, reward))
    for group in groups.values():
        # `statistics.mean` is exact, so equal rewards leave no rounding error to train on.
        baseline = statistics.mean(reward for _, reward in group)
        for episode, reward in group:
            episode.advantage = reward - baseline
