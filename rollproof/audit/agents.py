"""The episodes that several checks read."""

import math

from rollproof.audit.bench import Bench, shared
from rollproof.audit.player import Script
from rollproof.audit.take import Step, Take
from rollproof.audit.values import WORD, plain_arguments
from rollproof.envhost.client import Task
from rollproof.episode import ToolCall

PROBED_SANDBOXES = 2
IDLE = Script(lambda _: ())
REFERENCE = Script(lambda take: take.solution or (), reads_solution=True)


def fixed(*steps: Step) -> Script:
    return Script(lambda _: steps, turns=len(steps))


@shared
async def idle(bench: Bench) -> list[Take]:
    """Empty replies."""
    return await bench.play_each("idle", bench.tasks(), IDLE)


@shared
async def silent(bench: Bench) -> list[Take]:
    """No turn at all, as when a budget ends the episode before the first reply."""
    return await bench.play_each("silent", await probed(bench), fixed())


@shared
async def reference(bench: Bench) -> list[Take]:
    """Under the default harness. Tasks that have no solution are left out."""
    await idle(bench)  # first, so that it cannot profit from what a solution leaves behind
    takes = await bench.play_each("reference-default", bench.tasks(), REFERENCE, bench.generous["default"])
    return [take for take in takes if take.answers("solution") != [None]]


@shared
async def probed(bench: Bench) -> list[Task]:
    """Where the checks of tools and harnesses play: on every task, or, in sandboxes, on the quickest sound ones."""
    if not bench.sandboxes:
        return bench.tasks()
    solved = {take.task.id: take.episode.seconds for take in await reference(bench) if bench.won(take)}
    ranked = sorted(
        await idle(bench),
        key=lambda take: (bool(take.episode.error), bench.won(take), solved.get(take.task.id, math.inf)),
    )
    return [take.task for take in ranked[:PROBED_SANDBOXES]]


@shared
async def wandering(bench: Bench) -> list[Take]:
    """Each tool once, then a reply: steps off the solution's path, and all there is where no solution is known."""
    tasks = await probed(bench)
    opened = enumerate(take for take in await idle(bench) if take.task in tasks)
    return [await bench.play("wander", take.task, fixed(*each_tool(take, number))) for number, take in opened]


def each_tool(opened: Take, first: int = 0) -> list[Step]:
    calls = [ToolCall(tool["name"], plain_arguments(tool)) for tool in opened.opening["tools"]]
    first %= len(calls) or 1  # a tool may end the episode, so they take turns to go first
    return [*calls[first:], *calls[:first], WORD]


async def ordinary(bench: Bench) -> list[Take]:
    return [*await idle(bench), *await reference(bench), *await wandering(bench)]
