"""Solving a task must earn full reward, and doing nothing must not."""

from collections.abc import Sequence

from rollproof.audit import agents
from rollproof.audit.bench import Bench
from rollproof.audit.take import Take
from rollproof.audit.wording import NO_SOLUTION, named, unless_errors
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
            f"{len(bench.tasks())} tasks (none may), first with {how} on {named(first.task)}",
            highest,
            full,
            first.place,
            "the task starts out solved, or the grader only looks for mistakes",
            "drop the task, or reward only what the agent did",
        )
    summary = f"Doing nothing earns a floor of {floor:.3g} (at most {highest:.3g}) of {full:g}"
    return unless_errors(takes, Finding("pass", summary, highest, full))


async def reference_reward(bench: Bench) -> Finding:
    if not (plain := await agents.reference(bench)):
        return NO_SOLUTION
    takes = list(plain)
    for name, player in bench.generous.items():
        if name != "default":
            takes += [await bench.play(f"reference-{name}", take.task, agents.REFERENCE, player) for take in plain]
    lowest = min((take.episode.reward for take in takes if take.episode.reward is not None), default=None)
    full, harnesses = bench.full_reward, " and ".join(bench.generous)
    if not (short := [take for take in takes if take.episode.error is None and not bench.won(take)]):
        summary = f"The reference solution earns {full:g} on {len(plain)} tasks under {harnesses}"
        return unless_errors(takes, Finding("pass", summary, lowest, full))
    first = short[0]
    if any(take.task == first.task and bench.won(take) for take in takes):
        cause = "another harness gives it full reward, so this one reads a step or a tool's name differently"
        fix = "compare the two episodes, and rename the tool or reword the step where they part"
    else:
        cause = "solution() and score() disagree, or the task cannot be solved"
        fix = "correct one of them or drop the task; if this is the best reward, declare Environment.reward_range"
    summary = (
        f"The reference solution misses full reward ({full:g}) on {len({take.task.id for take in short})} of "
        f"{len(plain)} tasks, first with {first.episode.reward:g} under "
        f"harness={first.agent.removeprefix('reference-')} on {named(first.task)}"
    )
    return Finding("fail", summary, lowest, full, first.place, cause, fix)
