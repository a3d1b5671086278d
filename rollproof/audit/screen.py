"""Tells broken tasks from hard ones before a model is scored: the solution must win, and doing nothing must not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rollproof.audit.agents import REFERENCE
from rollproof.audit.player import Company, Player, Script
from rollproof.audit.stand_in import StandIn
from rollproof.audit.take import Take
from rollproof.audit.wording import error_of
from rollproof.checks.shares import rounding
from rollproof.concurrency import together
from rollproof.config import Settings
from rollproof.envhost.client import Environment, Task
from rollproof.episode import Episode, EvalEpisode
from rollproof.harness.default import DefaultHarness
from rollproof.store.batch import Stream
from rollproof.store.stored_run import StoredRun

# Idle goes first, so that it cannot profit from what a solution leaves behind. It also learns whether there is one.
_SCRIPTS = {"idle": Script(lambda _: (), reads_solution=True), "reference": REFERENCE}


@dataclass(frozen=True)
class Fault:
    problem: str
    episode_id: str


@dataclass(frozen=True)
class Screening:
    reference: float | None
    """The solution's reward. None if there is no solution, or its episode ended in an error."""
    idle: float | None
    faults: dict[str, Fault | None]
    """For each agent that was played."""

    @property
    def problem(self) -> str | None:
        """Why the task is broken."""
        return next((fault.problem for fault in self.faults.values() if fault), None)


async def screen(
    settings: Settings, environment: Environment, tasks: Sequence[Task], folder: Path
) -> dict[str, Screening]:
    """By task id. The stored episodes are the results, so only those that are missing or errored are played."""
    batch: Stream[Episode] = Stream(folder, "audit", 0)
    stored = {e.episode_id: replace(e, messages=[], calls=[], tools=[]) for e in StoredRun(folder).episodes("audit")}
    player = Player(environment, DefaultHarness(settings.harness), StandIn(), settings.limits)
    queue, screenings = enumerate(tasks), {}

    async def play(agent: str, task: Task, group: int) -> Take:
        tries = 0
        while (name := f"screen-{agent}-{task.id}-{tries}") in stored:
            if isinstance(earlier := stored[name], EvalEpisode) and earlier.error is None:
                return Take(agent, task, earlier)
            tries += 1
        episode = EvalEpisode(episode_id=name, task_id=task.id, task=task.data, stage="audit", step=0, group=group)
        take = Take(agent, task, episode)
        await player.play(take, _SCRIPTS[agent], Company())
        episode.counts["no_solution"] = float(take.answers("solution") == [None])
        batch.episodes.append(episode)
        return take

    async def work() -> None:
        for group, task in queue:
            idle = await play("idle", task, group)
            reference = None if idle.episode.counts["no_solution"] else await play("reference", task, group)
            screenings[task.id] = _judge(idle, reference, environment.reward_range)

    async def all_work() -> None:
        await together(work() for _ in range(settings.engine.concurrency))

    await batch.fill(all_work())
    return {task.id: screenings[task.id] for task in tasks}


def _judge(idle: Take, reference: Take | None, reward_range: tuple[float, float]) -> Screening:
    faults = {
        take.agent: Fault(problem, take.episode.episode_id) if (problem := _problem(take, reward_range)) else None
        for take in filter(None, (idle, reference))
    }
    return Screening(reference.episode.reward if reference else None, idle.episode.reward, faults)


def _problem(take: Take, reward_range: tuple[float, float]) -> str | None:
    reward, full, idle = take.episode.reward, reward_range[1], take.agent == "idle"
    if reward is None:
        return f"{'doing nothing' if idle else 'the reference solution'} ends in an error: {error_of(take)}"
    won = reward >= full - rounding(reward_range)
    if idle:
        return f"doing nothing earns full reward ({full:g})" if won else None
    late = ", after running out of time" if "time" in take.episode.causes else ""
    return None if won else f"the reference solution earns {reward:g} of {full:g}{late}"
