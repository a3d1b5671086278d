"""No task may be in both splits, under one id or under two."""

from dataclasses import dataclass

from rollproof.audit import agents
from rollproof.audit.bench import SPLITS, Bench
from rollproof.audit.player import Script
from rollproof.audit.take import Take
from rollproof.audit.wording import named, needs_solution, unless_errors
from rollproof.checks.finding import Finding
from rollproof.envhost.client import Task
from rollproof.errors import EpisodeError

_FIX = "choose each task's split with envkit.split_of, on the content that eval must not share"
RECHECKS = 16
"""In a stochastic environment two tasks can agree by chance, so both must repeat themselves this often."""
_LOOKING = Script(agents.each_tool)


@dataclass(frozen=True)
class Content:
    opening: str
    solution: str | None


async def disjoint_splits(bench: Bench) -> Finding:
    train, held_out = (bench.pool[split] for split in SPLITS)
    if not train:
        return Finding("not_applicable", "Every task is in the eval split")
    train_ids = {task.id for task in train}
    if both := [task for task in held_out if task.id in train_ids]:
        summary = (
            f"{len(both)} of {len(held_out)} eval tasks are also train tasks (none may be), first {named(both[0])}"
        )
        take = await bench.play("overlap", both[0], agents.REFERENCE)
        return Finding("fail", summary, len(both), 0, take.place, "both splits draw from the same tasks", _FIX)
    return await _compare_content(bench, train, held_out)


async def _compare_content(bench: Bench, train: list[Task], held_out: list[Task]) -> Finding:
    tasks, stochastic = [*train, *held_out], bench.environment.stochastic
    opened = await _contents(bench, tasks)
    contents = {key: content for key, content in opened.items() if content}
    unread = [await bench.play("overlap", task, agents.REFERENCE) for task in tasks if task.id not in contents]
    reopened = await _contents(bench, tasks) if stochastic else opened
    unsteady = [task for task in tasks if reopened[task.id] != opened[task.id]]
    # A task without a solution may repeat any task with its prompt, so all of those are compared without one.
    bare = {content.opening for content in contents.values() if content.solution is None}
    contents = {key: Content(each.opening, None) if each.opening in bare else each for key, each in contents.items()}
    sides = [{contents[task.id] for task in split if task.id in contents} for split in (train, held_out)]
    common, prompts_vary = sides[0] & sides[1], any(len({each.opening for each in side}) > 1 for side in sides)
    suspects = [task for task in tasks if contents.get(task.id) in common and task not in unsteady]
    takes = {task.id: await _play(bench, task, contents[task.id]) for task in suspects}

    async def repeats(take: Take, times: int) -> bool:
        for _ in range(times if stochastic else 0):
            if _as_played(await _play(bench, take.task, contents[take.task.id])) != _as_played(take):
                unsteady.append(take.task)
                return False
        return True

    steady = {key: take for key, take in takes.items() if not take.episode.error and await repeats(take, 1)}
    seen = {_as_played(steady[task.id]): steady[task.id] for task in train if task.id in steady}
    candidates = [steady[task.id] for task in held_out if task.id in steady]
    twins = [(take, seen[_as_played(take)]) for take in candidates if _as_played(take) in seen]
    summary = f"{len(train)} train and {len(held_out)} eval tasks share no id"
    finding = Finding("pass", f"{summary} and no content", 0, 0)
    for take, twin in twins:
        if not (await repeats(take, RECHECKS) and await repeats(twin, RECHECKS)):
            continue
        alike = f"{len(twins)} of {len(held_out)} eval tasks have a train task's prompt"
        first = f"first {named(take.task)}, which repeats {named(twin.task)}"
        # With tools or a user who answers, tasks can differ in what only a solution would bring to light.
        if take.solution is not None or (prompts_vary and not take.opening["tools"] and not take.observations):
            alike += ", which is all that they show" if take.solution is None else " and solution"
            cause = "the data holds duplicates that differ only in a field such as a row number"
            return Finding("fail", f"{alike} (none may), {first}", len(twins), 0, take.place, cause, _FIX)
        if finding.status == "pass":
            finding = needs_solution("disjoint_splits", f"{alike} and no solution to tell them apart, {first}", take)
    if unsteady and finding.status == "pass":
        finding = Finding(
            "inconclusive",
            f"{summary}, but their content cannot be compared: {named(unsteady[0])} changes from session to session",
            fix="make the prompt and solution follow from the task's data, or set checks.waive.disjoint_splits=REASON",
        )
    return unless_errors([*unread, *takes.values()], finding)


async def _contents(bench: Bench, tasks: list[Task]) -> dict[str, Content | None]:
    contents = await bench.each(tasks, lambda task: _content(bench, task))
    return {task.id: content for task, content in zip(tasks, contents, strict=True)}


async def _content(bench: Bench, task: Task) -> Content | None:
    """None after an error."""
    try:
        async with bench.environment.session(task) as session:
            solution = await session.solution()
    except EpisodeError:
        return None
    return Content(repr((session.instructions, session.prompt)), None if solution is None else repr(solution))


async def _play(bench: Bench, task: Task, content: Content) -> Take:
    return await bench.play("overlap", task, agents.REFERENCE if content.solution else _LOOKING)


def _as_played(take: Take) -> str:
    """Tasks with one prompt and one solution still differ if the agent is shown other things on the way."""
    on_the_way = take.observations[: len(take.solution) - 1] if take.solution else take.observations
    return repr((take.opening["instructions"], take.opening["prompt"], take.solution, on_the_way))
