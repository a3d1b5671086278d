"""No task may be in both splits, under one id or under two."""

from rollproof.audit import agents
from rollproof.audit.bench import SPLITS, Bench
from rollproof.audit.take import Take
from rollproof.audit.wording import named, unless_errors
from rollproof.checks.finding import Finding
from rollproof.envhost.client import Task
from rollproof.errors import EpisodeError

_FIX = "choose each task's split with envkit.split_of, on the content that eval must not share"


async def disjoint_splits(bench: Bench) -> Finding:
    train, held_out = (bench.pool[split] for split in SPLITS)
    train_ids = {task.id for task in train}
    if both := [task for task in held_out if task.id in train_ids]:
        summary = (
            f"{len(both)} of {len(held_out)} eval tasks are also train tasks (none may be), first {named(both[0])}"
        )
        take = await bench.play("overlap", both[0], agents.REFERENCE)
        return Finding("fail", summary, len(both), 0, take.place, "both splits draw from the same tasks", _FIX)
    summary = f"{len(train)} train and {len(held_out)} eval tasks share no id"
    if bench.environment.stochastic:  # two sessions could agree by chance
        return Finding("pass", f"{summary}; content was not compared, as the environment is stochastic", 0, 0)

    contents = {task.id: await _content(bench, task) for task in (*train, *held_out)}
    common = {contents[task.id] for task in train} & {contents[task.id] for task in held_out}
    suspects = [task for task in (*train, *held_out) if contents[task.id] in common - {None}]
    unread = [task for task in (*train, *held_out) if contents[task.id] == ""]
    takes = {task.id: await bench.play("overlap", task, agents.REFERENCE) for task in (*suspects, *unread)}
    played = [take for take in takes.values() if take.solution is not None]
    seen = {_as_played(take): take for take in played if take.task.id in train_ids}
    if twins := [take for take in played if take.task.id not in train_ids and _as_played(take) in seen]:
        summary = (
            f"{len(twins)} of {len(held_out)} eval tasks have a train task's prompt and solution (none may), "
            f"first {named(twins[0].task)}, which repeats {named(seen[_as_played(twins[0])].task)}"
        )
        cause = "the data holds duplicates that differ only in a field such as a row number"
        return Finding("fail", summary, len(twins), 0, twins[0].place, cause, _FIX)
    summary += " and no content" if any(contents.values()) else "; content was not compared, as there are no solutions"
    return unless_errors(list(takes.values()), Finding("pass", summary, 0, 0))


async def _content(bench: Bench, task: Task) -> str | None:
    """None without a solution, since a prompt alone can be the same for every task. Empty after an error."""
    try:
        async with bench.environment.session(task) as session:
            solution = await session.solution()
    except EpisodeError:
        return ""
    return None if solution is None else repr((session.instructions, session.prompt, solution))


def _as_played(take: Take) -> str:
    """Tasks with one prompt and one solution still differ if the agent is shown other things on the way."""
    on_the_way = take.observations[: max(0, len(take.solution or ()) - 1)]
    return repr((take.opening["instructions"], take.opening["prompt"], take.solution, on_the_way))
