"""An eval's attempts as its results. An error counts as 0, so that failing on the hard tasks cannot raise the score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from pydantic import BaseModel

from rollproof.audit.screen import Screening
from rollproof.checks.shares import rounding
from rollproof.envhost.client import Environment, Task
from rollproof.episode import Episode, total
from rollproof.evaluation.statistics import Estimate, estimate, pass_at
from rollproof.rollout.runner import Stage


@dataclass(frozen=True, slots=True)
class Attempt:
    """All that is kept of an episode in memory."""

    episode_id: str
    group: int
    reward: float | None
    error: str | None
    truncated: bool
    tokens: tuple[int | None, int | None, int | None]

    @classmethod
    def of(cls, episode: Episode) -> Self:
        reasoning = total(call.reasoning_tokens for call in episode.calls)
        tokens = episode.prompt_tokens, episode.response_tokens, reasoning
        return cls(episode.episode_id, episode.group, episode.reward, episode.error, episode.truncated, tokens)


class TaskResult(BaseModel):
    task_id: str
    name: str
    attempts: int
    reward: float
    passed: int
    """Attempts with full reward."""
    truncated: int
    errors: int
    broken: str | None


class Results(BaseModel):
    reward: Estimate
    sound_reward: Estimate | None
    """Without the broken tasks, if there are both kinds."""
    pass_at: dict[str, float]
    counts: dict[str, int]
    """Each planned attempt is scored or errored. Either kind may be truncated."""
    tokens: dict[str, int | None]
    """None if any call's count is unknown."""
    tasks: list[TaskResult]
    skipped: dict[str, str]

    def metrics(self) -> dict[str, float]:
        named = {
            "reward_low": self.reward.low,
            "reward_high": self.reward.high,
            "sound_reward": self.sound_reward.mean if self.sound_reward else None,
            **{f"pass_at/{k}": value for k, value in self.pass_at.items()},
            **{f"count/{name}": value for name, value in self.counts.items()},
            **{f"tokens/{name}": value for name, value in self.tokens.items()},
        }
        return {name: value for name, value in named.items() if value is not None}


def results_of(
    attempts: Sequence[Attempt], stage: Stage, screened: Mapping[str, Screening], environment: Environment
) -> Results:
    reward_range, groups = environment.reward_range, [list[Attempt]() for _ in stage.tasks]
    for attempt in attempts:
        groups[attempt.group].append(attempt)
    full = reward_range[1] - rounding(reward_range)
    tasks = [_task(task, group, full, screened.get(task.id)) for task, group in zip(stage.tasks, groups, strict=True)]
    sound, errored = [task.reward for task in tasks if not task.broken], sum(task.errors for task in tasks)
    ks = sorted({stage.attempts, *(2**power for power in range(stage.attempts.bit_length()))})
    return Results(
        reward=estimate([task.reward for task in tasks], reward_range),
        sound_reward=estimate(sound, reward_range) if 0 < len(sound) < len(tasks) else None,
        pass_at={str(k): pass_at(k, stage.attempts, [task.passed for task in tasks]) for k in ks},
        counts={
            "planned": stage.size,
            "scored": len(attempts) - errored,
            "truncated": sum(task.truncated for task in tasks),
            "errored": errored,
        },
        tokens={
            name: total(attempt.tokens[index] for attempt in attempts)
            for index, name in enumerate(("prompt", "response", "reasoning"))
        },
        tasks=tasks,
        skipped=environment.skipped,
    )


def _task(task: Task, attempts: Sequence[Attempt], full: float, screening: Screening | None) -> TaskResult:
    return TaskResult(
        task_id=task.id,
        name=str(task.data.get("name", task.id)),
        attempts=len(attempts),
        reward=fmean(attempt.reward or 0.0 for attempt in attempts),
        passed=sum(attempt.reward is not None and attempt.reward >= full for attempt in attempts),
        truncated=sum(attempt.truncated for attempt in attempts),
        errors=sum(attempt.error is not None for attempt in attempts),
        broken=screening.problem if screening else None,
    )
