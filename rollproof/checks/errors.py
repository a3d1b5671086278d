"""Did the engine, environment, grader and sandbox hold up?"""

from collections import defaultdict
from collections.abc import Sequence

from rollproof.checks.verdict import Check
from rollproof.episode import Episode

NAME = "errors_in_budget"


def check_errors(episodes: Sequence[Episode], limit: float) -> Check:
    """The limit holds for each stage and step, so that healthy ones cannot dilute a broken one."""
    batches: dict[tuple[str, int], list[Episode]] = defaultdict(list)
    for episode in episodes:
        batches[episode.stage, episode.step].append(episode)
    if not batches:
        return Check(NAME, "inconclusive", "no episode ran")
    for (stage, step), batch in batches.items():
        failed = [episode for episode in batch if episode.error is not None]
        if len(failed) / len(batch) > limit:
            last_line = (failed[0].error or "").strip().rpartition("\n")[2][:200]
            return Check(
                NAME,
                "fail",
                f"{len(failed)} of {len(batch)} episodes of {stage} step {step} ended in an error, over the limit of "
                f"{limit:.0%}; the first is {failed[0].episode_id}: {last_line}",
            )
    errors = sum(episode.error is not None for episode in episodes)
    return Check(
        NAME, "pass", f"{errors} of {len(episodes)} episodes ended in an error (limit {limit:.0%} of each step)"
    )
