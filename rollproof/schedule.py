"""Which tasks each stage of a run gets."""

import itertools
from typing import Literal, Self

from rollproof.config import Settings
from rollproof.envhost.client import Environment, Task


class Schedule:
    """The warm-up takes the first train tasks and each step the next. They repeat only if the environment runs out."""

    def __init__(self, settings: Settings, train_tasks: list[Task], eval_tasks: list[Task]) -> None:
        self._settings, self._train_tasks, self.eval_tasks = settings, train_tasks, eval_tasks

    @classmethod
    async def draw(cls, environment: Environment, settings: Settings) -> Self:
        needed = _first_task_of(max(settings.train.steps, 1) + 1, settings)
        eval_tasks = await environment.tasks("eval", settings.eval.tasks, settings.run.seed)
        return cls(settings, await draw_train_tasks(environment, settings, needed), eval_tasks)

    def tasks(self) -> dict[Literal["train", "eval"], list[Task]]:
        return {"train": self._train_tasks, "eval": self.eval_tasks}

    def warmup_tasks(self) -> list[Task]:
        return self._between(0, _first_task_of(1, self._settings))

    def train_tasks(self, step: int) -> list[Task]:
        return self._between(_first_task_of(step, self._settings), _first_task_of(step + 1, self._settings))

    def _between(self, start: int, stop: int) -> list[Task]:
        return list(itertools.islice(itertools.cycle(self._train_tasks), start, stop))


async def draw_train_tasks(environment: Environment, settings: Settings, count: int) -> list[Task]:
    """An eval needs none, and an audit does without if the environment says that it has none. It must have loaded."""
    of_an_eval = settings.flow == "evaluate" or (settings.flow == "replay" and not settings.changes_weights)
    if of_an_eval or (settings.flow == "audit" and environment.provenance.get("splits") == "eval"):
        return []
    return await environment.tasks("train", count, settings.run.seed)


def _first_task_of(step: int, settings: Settings) -> int:
    return settings.warmup.steps * settings.warmup.tasks_per_step + (step - 1) * settings.train.tasks_per_step
