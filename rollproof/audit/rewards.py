"""Solving a task must earn full reward, and doing nothing must not."""

import dataclasses
from collections.abc import Sequence

from rollproof.audit import agents
from rollproof.audit.bench import Bench
from rollproof.audit.take import Take
from rollproof.audit.validation import own_validation
from rollproof.audit.wording import NO_SOLUTION, all_named, brief, named, unless_errors
from rollproof.checks.finding import Finding


def floor_of(takes: Sequence[Take]) -> tuple[float, float]:
    """The mean and the highest, over tasks, of the best reward on each."""
    best: dict[str, float] = {}
    for take in takes:
        if (reward := take.episode.reward) is not None:
            best[take.task.id] = max(reward, best.get(take.task.id, reward))
    return sum(best.values()) / (len(best) or 1), max(best.values(), default=0.0)


async def idle_reward(bench: Bench) -> Finding:
    takes = [*await agents.idle(bench), *await agents.silent(bench)]
    (floor, highest), full = floor_of(takes), bench.full_reward
    if winners := [take for take in takes if bench.won(take)]:
        first = winners[0]
        how = "empty replies" if first.actions else "no reply at all"
        return Finding(
            "fail",
            f"Doing nothing earns full reward ({full:g}) on {len({take.task.id for take in winners})} of "
            f"{len(bench.tasks())} tasks (none may), first with {how} on {named(first.task)}{all_named(winners)}",
            highest,
            full,
            first.place,
            "the task starts out solved, or the grader only looks for mistakes",
            "drop the task, or reward only what the agent did",
        )
    summary = f"Doing nothing earns a floor of {floor:.3g} (at most {highest:.3g}) of {full:g}"
    return unless_errors(takes, Finding("pass", summary, highest, full))


async def reference_reward(bench: Bench) -> Finding:
    own = await own_validation(bench)
    if own and own.status != "pass":
        return own
    played = await _played_reference(bench)
    if own and played.status == "pass":
        return dataclasses.replace(played, summary=f"{played.summary}. {own.summary}")
    return own if own and played is NO_SOLUTION else played


async def _played_reference(bench: Bench) -> Finding:
    if not (plain := await agents.reference(bench)):
        return NO_SOLUTION
    takes = list(plain) if "default" in bench.harnesses else []
    probed, sampled = await agents.probed(bench), ""
    for name in bench.harnesses:
        if name != "default":
            tasks = [take.task for take in plain if take.task in probed or name == bench.settings.harness.name]
            takes += await bench.play_each(f"reference-{name}", tasks, agents.REFERENCE, bench.generous[name])
            sampled += f" ({name} on {len(tasks)} of them)" if len(tasks) < len(plain) else ""
    lowest = min((take.episode.reward for take in takes if take.episode.reward is not None), default=None)
    full, harnesses = bench.full_reward, " and ".join(bench.harnesses)
    if not (short := [take for take in takes if take.episode.error is None and not bench.won(take)]):
        summary = f"The reference solution earns {full:g} on {len(plain)} tasks under {harnesses}{sampled}"
        summary += f"; {unsolved} more have none" if (unsolved := len(bench.tasks()) - len(plain)) else ""
        return unless_errors(takes, Finding("pass", summary, lowest, full))
    first = short[0]
    harness = first.agent.removeprefix("reference-")
    wins_elsewhere = any(take.task == first.task and bench.won(take) for take in (*plain, *takes))
    cause, fix = _why_short(first, harness, wins_elsewhere)
    if wins_elsewhere and harness != bench.settings.harness.name:
        fix += f"; if you never use {harness}, set audit.harnesses=[{bench.settings.harness.name}]"
    summary = (
        f"The reference solution misses full reward ({full:g}) on {len({take.task.id for take in short})} of "
        f"{len(plain)} tasks, first with {first.episode.reward:g} under "
        f"harness={harness} on {named(first.task)}{all_named(short)}"
    )
    return Finding("fail", summary, lowest, full, first.place, cause, fix)


def _why_short(take: Take, harness: str, wins_elsewhere: bool) -> tuple[str, str]:
    """The cause and the fix, from the first step that did not reach the environment as it was written."""
    steps = zip(take.solution or (), take.actions, strict=False)
    written, arrived = next(((step, action) for step, action in steps if step != action), (None, None))
    if isinstance(written, str):
        if harness == "rlm" and "```py" in written.lower() and "```py" not in str(arrived).lower():
            return (
                "for a model without native tool calls, rlm runs a reply's Python block and does not pass it on",
                "take the code as a tool's argument, or in a block that is not marked as Python",
            )
        got = brief(arrived) if isinstance(arrived, str) else "a tool call"
        return (
            f"the harness altered the reply: solution() wrote {brief(written)} and the environment got {got}",
            "grade only what reaches respond(), which is the reply without its <think> block and tool calls",
        )
    if written:
        return (
            f"the harness did not pass on the call {written.name}({brief(written.arguments)}) as it was written",
            "see the episode for what it answered, and correct the tool's name or arguments",
        )
    if wins_elsewhere:
        return (
            "the same steps earn full reward in another episode, so the reward depends on something else",
            "compare the two episodes, and take chance and leftover state out of the reward",
        )
    return (
        "solution() and score() disagree, or the task cannot be solved",
        "correct one of them or drop the task; if this is the best reward, declare Environment.reward_range",
    )
