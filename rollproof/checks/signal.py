"""Was there anything to learn from?"""

import math
from collections import Counter, defaultdict
from statistics import fmean

from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding, Place
from rollproof.episode import TrainEpisode

CHANCE = 1e-9


def learning_signal(evidence: Evidence) -> Finding:
    episodes = evidence.trained
    groups = {(episode.step, episode.group) for episode in episodes}
    if varied := {(episode.step, episode.group) for episode in episodes if episode.advantage}:
        return Finding(
            "pass", f"Rewards differed within {len(varied)} of {len(groups)} groups; it takes 1", len(varied), 1
        )
    rewards = [episode.reward for episode in episodes if episode.reward is not None]
    if not rewards:
        return Finding("inconclusive", "No episode was scored", fix="see errors_in_budget")
    low, high = evidence.reward_range
    if min(rewards) >= high:
        cause, fix = "the tasks are too easy", "choose harder tasks in env.args, or lower warmup.steps"
    elif max(rewards) <= low:
        cause, fix = "the tasks are too hard", "choose easier tasks in env.args, or raise warmup.steps or the limits"
    else:
        cause = "the reward ignores what the model does, or the model always does the same"
        fix = "raise sampling.temperature, train.group_size or train.tasks_per_step"
    summary = f"Rewards were equal within all {len(groups)} groups, with a mean of {fmean(rewards):.2f}"
    return Finding("inconclusive", summary, 0, 1, Place(episodes[0].episode_id), cause, fix)


def siblings_differ(evidence: Evidence) -> Finding:
    """A sure model may well repeat itself. A reply that it was unsure of must not keep coming back."""
    groups: dict[tuple[str, int, int], list[TrainEpisode]] = defaultdict(list)
    for episode in (*evidence.trained, *evidence.probe):
        if episode.calls:
            groups[episode.stage, episode.step, episode.group].append(episode)
    differing = 0
    for group in groups.values():
        replies = Counter(tuple(episode.tokens[0].sampled_ids) for episode in group)
        differing += len(replies) > 1 and group[0].stage == "train"
        for episode in group:
            copies, logprob = replies[tuple(episode.tokens[0].sampled_ids)], sum(episode.tokens[0].logprobs)
            # Bounds the chance that any reply this unlikely comes up so often.
            log_chance = math.log(math.comb(len(group), copies)) + (copies - 1) * logprob
            if copies > 1 and log_chance < math.log(CHANCE):
                return Finding(
                    "fail",
                    f"{copies} siblings share a reply of logprob {logprob:.1f}: a chance below {CHANCE:g}",
                    math.exp(log_chance),
                    CHANCE,
                    Place(episode.episode_id, 0),
                    "the engine ignores each request's seed, decodes greedily or answers from a cache",
                    "remove any fixed seed or response cache between rollproof and the engine",
                )
    if not differing:
        return Finding("inconclusive", "No group held two different replies", fix="raise sampling.temperature")
    return Finding("pass", f"Replies differed in {differing} groups, and no repeat had a chance below {CHANCE:g}")
