"""The grader must give every episode a finite reward in the declared range."""

from rollproof.audit.bench import Bench
from rollproof.audit.crashes import all_solo
from rollproof.audit.wording import all_named, error_of, named, unless_errors
from rollproof.checks.finding import Finding


async def grader_errors(bench: Bench) -> Finding:
    takes = await all_solo(bench)
    graded = [take for take in takes if take.raised_in == "score" or take.answers("score")]
    if raised := [take for take in graded if take.raised_in == "score"]:
        first = raised[0]
        return Finding(
            "fail",
            f"score() raised in {len(raised)} of {len(graded)} episodes (none may), "
            f"first for the {first.agent} agent on {named(first.task)}: {error_of(first)}{all_named(raised)}",
            len(raised),
            0,
            first.place,
            "it expects a finished episode or a well-formed answer",
            "return the lowest reward for a missing or malformed answer",
        )
    passed = Finding("pass", f"score() raised in none of {len(graded)} episodes", 0, 0)
    return passed if graded else unless_errors(takes, passed)


async def valid_rewards(bench: Bench) -> Finding:
    takes = await all_solo(bench)
    low, high = bench.environment.reward_range
    rewards = [(take, score["reward"]) for take in takes for score in take.answers("score")]
    if wrong := [
        (take, reward) for take, reward in rewards if not low - bench.rounding <= reward <= high + bench.rounding
    ]:
        first, reward = wrong[0]
        return Finding(
            "fail",
            f"{len(wrong)} of {len(rewards)} rewards are not finite numbers in [{low:g}, {high:g}], "
            f"first {reward:g} for the {first.agent} agent on {named(first.task)}"
            f"{all_named([take for take, _ in wrong])}",
            len(wrong),
            0,
            first.place,
            "a division by zero, a bonus or penalty with no bound, or an undeclared range",
            "bound the reward in score(), or declare Environment.reward_range",
        )
    passed = Finding("pass", f"All {len(rewards)} rewards are finite and in [{low:g}, {high:g}]", 0, 0)
    return passed if rewards else unless_errors(takes, passed)
