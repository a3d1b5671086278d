"""What the checks share: the tasks, the players, and the episodes played so far."""

import functools
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from rollproof.audit.player import Company, Player, Script
from rollproof.audit.take import Take
from rollproof.checks.shares import rounding
from rollproof.concurrency import together
from rollproof.config import Settings
from rollproof.envhost.client import Environment, Task
from rollproof.episode import EvalEpisode
from rollproof.store.batch import Batch

Split = Literal["train", "eval"]
SPLITS: tuple[Split, ...] = ("train", "eval")
MORE_TASKS = 8
"""A share of a few tasks is noisy. Once one task shows a fault, it is measured on this many times as many."""


@dataclass
class Bench:
    settings: Settings
    environment: Environment
    pool: dict[Split, list[Task]]
    """By split: the run's own tasks, then the rest of a larger draw."""
    plain: Player
    """The default harness with no tokenizer."""
    generous: dict[str, Player]
    """Each harness by name, with the model's renderer if there is one."""
    budgeted: Player
    """The run's harness, under the run's budgets."""
    batch: Batch[EvalEpisode]
    solo: list[Take] = field(default_factory=list)
    """The episodes that were played with no other open, or each in its own sandbox."""
    kept: dict[object, Any] = field(default_factory=dict)
    _names: Counter[str] = field(default_factory=Counter)
    _groups: dict[str, int] = field(default_factory=dict)

    def tasks(self, each: int | None = None) -> list[Task]:
        """The first tasks of each split, in turns."""
        heads = (self.pool[split][: each or self.settings.audit.tasks] for split in SPLITS)
        return distinct(task for pair in itertools.zip_longest(*heads) for task in pair if task)

    @property
    def sandboxes(self) -> int | None:
        """How many sessions can be open at once, if each has a sandbox of its own. Such episodes are costly."""
        count = self.environment.provenance.get("sandboxes", "")
        return int(count) if count.isdecimal() else None

    async def each[Item, Value](self, items: Iterable[Item], play: Callable[[Item], Awaitable[Value]]) -> list[Value]:
        """One after another, unless sandboxes keep the episodes apart."""
        queue, values = enumerate(items), {}

        async def work() -> None:
            for number, item in queue:
                values[number] = await play(item)

        await together(work() for _ in range(self.settings.engine.concurrency if self.sandboxes else 1))
        return [value for _, value in sorted(values.items())]

    async def play_each(
        self, agent: str, tasks: Iterable[Task], script: Script, player: Player | None = None
    ) -> list[Take]:
        return await self.each(tasks, lambda task: self.play(agent, task, script, player))

    async def play(
        self, agent: str, task: Task, script: Script, player: Player | None = None, company: Company | None = None
    ) -> Take:
        group = self._groups.setdefault(task.id, len(self._groups))
        name = f"audit-{agent}-{group}"
        episode_id = f"{name}-{self._names[name]}"
        self._names[name] += 1
        episode = EvalEpisode(
            episode_id=episode_id, task_id=task.id, task=task.data, stage="audit", step=0, group=group
        )
        take = Take(agent, task, episode)
        await (player or self.plain).play(take, script, company or Company())
        self.batch.episodes.append(episode)
        if company is None:
            self.solo.append(take)
        return take

    @property
    def harnesses(self) -> list[str]:
        """Those that the environment must work under."""
        if self.settings.env.is_verifiers:
            return ["default"]
        return sorted({*self.settings.audit.harnesses, self.settings.harness.name})

    @property
    def full_reward(self) -> float:
        return float(self.environment.provenance.get("full_reward", self.environment.reward_range[1]))

    @property
    def rounding(self) -> float:
        return rounding(self.environment.reward_range)

    def won(self, take: Take) -> bool:
        return take.episode.reward is not None and take.episode.reward >= self.full_reward - self.rounding


def distinct(tasks: Iterable[Task]) -> list[Task]:
    return list({task.id: task for task in tasks}.values())


def shared[Value](play: Callable[[Bench], Awaitable[Value]]) -> Callable[[Bench], Awaitable[Value]]:
    """Play these episodes when the first check asks for them, and only then."""

    @functools.wraps(play)
    async def once(bench: Bench) -> Value:
        if play not in bench.kept:
            bench.kept[play] = await play(bench)
        value: Value = bench.kept[play]
        return value

    return once
