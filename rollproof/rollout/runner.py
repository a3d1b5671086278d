"""Plays a stage's episodes, many at a time."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rollproof.concurrency import together
from rollproof.config import LimitSettings, SamplingSettings, Settings
from rollproof.envhost.client import Environment, Session, Task
from rollproof.episode import Episode
from rollproof.errors import ConfigError, EpisodeError
from rollproof.rollout.budget import Budget
from rollproof.rollout.play import Harness, Play
from rollproof.rollout.policy import Policy
from rollproof.rollout.recorder import Recorder
from rollproof.rollout.reference import ReferenceEngine, replies_for
from rollproof.rollout.renderer import Renderer


@dataclass(frozen=True)
class Stage:
    """A batch of episodes: `attempts` at each task."""

    name: str
    step: int
    tasks: Sequence[Task]
    attempts: int
    sampling: SamplingSettings
    seed: str
    reference: bool = False
    """Play the environment's reference solutions instead of the model."""

    @classmethod
    def of_eval(cls, name: str, version: int, tasks: Sequence[Task], settings: Settings) -> Self:
        return cls(name, version, tasks, settings.eval.attempts, settings.eval_sampling, f"{settings.run.seed}/eval")

    @property
    def size(self) -> int:
        return len(self.tasks) * self.attempts

    def task_ids(self) -> dict[str, str]:
        """By the id of each planned episode."""
        return {name: self.tasks[group].id for name, group, _ in self.slots()}

    def slots(self) -> Iterator[tuple[str, int, int]]:
        """Each planned episode's id, group and attempt."""
        for group in range(len(self.tasks)):
            for attempt in range(self.attempts):
                yield f"{self.name}-{self.step}-{group}-{attempt}", group, attempt


@dataclass(frozen=True)
class Runner:
    environment: Environment
    harness: Harness
    policy: Policy[Any]
    renderer: Renderer | None
    """None for an API."""
    limits: LimitSettings

    async def run[Mode: Episode](
        self, stage: Stage, mode: type[Mode], finished: Callable[[Mode], None], skip: Collection[str] = ()
    ) -> None:
        """Hand over each episode as it ends. `mode` is `TrainEpisode` or `EvalEpisode`, and `skip` has ids."""
        queue = (slot for slot in stage.slots() if slot[0] not in skip)

        async def work() -> None:
            for name, group, attempt in queue:
                task = stage.tasks[group]
                episode = mode(
                    episode_id=name, task_id=task.id, task=task.data, stage=stage.name, step=stage.step, group=group
                )
                await self._play(episode, task, stage, f"{stage.seed}/{group}/{attempt}")
                finished(episode)

        await together(work() for _ in range(self.policy.concurrency))

    async def _play(self, episode: Episode, task: Task, stage: Stage, seed: str) -> None:
        started, episode.started = time.monotonic(), time.time()
        counts = dict.fromkeys(("tool_calls", "tool_errors", *self.harness.counters), 0.0)
        budget = Budget(episode, self.limits, stage.sampling.max_tokens)
        try:
            async with self.environment.session(task) as session:
                policy = await self._reference(session, episode) if stage.reference else self.policy
                recorder = Recorder(episode, budget, policy, self.renderer, stage.sampling, seed)
                async with budget.running(session.seconds):
                    await self.harness.run(Play(session, recorder, counts, budget))
                episode.reward, episode.metrics = await session.score()
        except EpisodeError as error:
            episode.error = str(error)
        episode.counts = counts
        episode.seconds = time.monotonic() - started

    async def _reference(self, session: Session, episode: Episode) -> Policy:
        assert self.renderer
        steps = await session.solution()
        if steps is None:
            raise ConfigError("warmup.steps needs reference solutions, and this environment has none. Set it to 0.")
        return Policy(ReferenceEngine(replies_for(steps, self.harness, episode), self.renderer), 1)


def episode_seed(run_seed: int, episode: Episode) -> str:
    """The seed that an episode of the model's was played with."""
    stage = episode.step if episode.stage == "train" else "eval"
    return f"{run_seed}/{stage}/{episode.group}/{episode.episode_id.rpartition('-')[2]}"
