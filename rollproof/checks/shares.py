"""Did enough episodes run whole, and get a reward that the environment allows?"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Protocol

from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding, Place
from rollproof.episode import BUDGET_SETTINGS, Episode

_NO_EPISODES = Finding("inconclusive", "No episode was scored", fix="see errors_in_budget")


class Outcome(Protocol):
    """How an episode ended."""

    @property
    def episode_id(self) -> str: ...
    @property
    def reward(self) -> float | None: ...
    @property
    def error(self) -> str | None: ...


def rounding(reward_range: tuple[float, float]) -> float:
    """Weighted parts seldom add up exactly."""
    return 1e-6 * (reward_range[1] - reward_range[0])


def errors_in_budget(evidence: Evidence) -> Finding:
    """The limit holds for each step, so that healthy ones cannot dilute a broken one."""
    batches: dict[str, list[Episode]] = defaultdict(list)
    for episode in (*evidence.references, *evidence.episodes, *evidence.probe):
        batches[f"step {episode.step}" if episode.stage == "train" else episode.stage].append(episode)
    return errors_within(batches, evidence.settings.checks.error_share)


def errors_within(batches: Mapping[str, Sequence[Outcome]], limit: float) -> Finding:
    failed = {name: [episode for episode in batch if episode.error is not None] for name, batch in batches.items()}
    shares = {name: len(failed[name]) / len(batch) for name, batch in batches.items()}
    worst = max(shares, key=shares.__getitem__)
    if shares[worst] <= limit:
        errors, total = sum(map(len, failed.values())), sum(map(len, batches.values()))
        return Finding(
            "pass",
            f"{errors} of {total} episodes ended in an error, against {limit:.0%} of each step",
            shares[worst],
            limit,
        )
    first = failed[worst][0]
    return Finding(
        "fail",
        f"{len(failed[worst])} of {len(batches[worst])} episodes of {worst} were errors; the limit is {limit:.0%}",
        shares[worst],
        limit,
        Place(first.episode_id),
        (first.error or "").strip().rpartition("\n")[2][:200],
        "the episode's `error` column has the whole message or traceback",
    )


def truncation_in_budget(evidence: Evidence) -> Finding:
    checks = evidence.settings.checks
    scored = [episode for episode in evidence.episodes if episode.error is None]
    if not scored:
        return _NO_EPISODES
    cut = [
        (episode, cause)
        for episode in scored
        if (cause := next((c for c in episode.causes if c in checks.truncation_causes), None))
    ]
    share, limit, causes = len(cut) / len(scored), checks.truncation_share, " or ".join(checks.truncation_causes)
    summary = f"{share:.0%} of {len(scored)} episodes were truncated by {causes}; the limit is {limit:.0%}"
    if share <= limit:
        return Finding("pass", summary, share, limit)
    ((commonest, count),) = Counter(cause for _, cause in cut).most_common(1)
    episode = next(episode for episode, cause in cut if cause == commonest)
    calls = ((index, call) for index, call in enumerate(episode.calls) if call.finish == "length")
    place = next(
        (Place(episode.episode_id, index, call.span.stop - 1) for index, call in calls),
        Place(episode.episode_id),
    )
    why = f"{count} ran out of {commonest}, so their reward measures the budget more than the policy"
    return Finding(
        "fail", summary, share, limit, place, why, f"raise {BUDGET_SETTINGS[commonest]}, or checks.truncation_share"
    )


def model_rewards_in_range(evidence: Evidence) -> Finding:
    """The audit's agents never write what a model does."""
    return rewards_within(evidence.episodes, evidence.reward_range)


def rewards_within(episodes: Sequence[Outcome], reward_range: tuple[float, float]) -> Finding:
    (low, high), slack = reward_range, rounding(reward_range)
    rewards = [(episode.reward, episode) for episode in episodes if episode.reward is not None]
    for reward, episode in rewards:
        if not low - slack <= reward <= high + slack:
            return Finding(
                "fail",
                f"The model earned {reward:g}, outside the declared range of {low:g} to {high:g}",
                reward,
                high if reward > high else low,
                Place(episode.episode_id),
                "the grader can be pushed past its bounds",
                "bound the reward in score(), or declare the environment's true reward_range",
            )
    return Finding("pass", f"All {len(rewards)} rewards lie within {low:g} to {high:g}") if rewards else _NO_EPISODES
