"""Plays a script through a real harness and the recorder, and keeps what the environment answered."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from rollproof.audit.take import Exchange, Step, Take
from rollproof.config import LimitSettings, SamplingSettings
from rollproof.envhost.client import Ask, Environment
from rollproof.errors import EpisodeError, RunError
from rollproof.judge import JudgeUnavailableError
from rollproof.rollout.budget import Budget
from rollproof.rollout.play import Harness, Play
from rollproof.rollout.policy import Policy
from rollproof.rollout.recorder import Recorder
from rollproof.rollout.reference import ReferenceEngine, replies_for
from rollproof.rollout.renderer import Renderer

PLENTY = 10**9
CROWD_TASKS = 4
"""How many tasks are played in one company."""


@dataclass(frozen=True)
class Script:
    steps: Callable[[Take], Iterable[Step]]
    """Read one step at a time, so a generator sees the episode so far. Empty replies follow the last step."""
    reads_solution: bool = False
    turns: int | None = None
    """Stop after this many. Without it, a user who never ends the episode gets `limits.turns` beyond the solution."""


@dataclass(frozen=True)
class Company:
    """Episodes that are open together. None acts before all are open, and none is scored before all have acted."""

    barrier: asyncio.Barrier = field(default_factory=lambda: asyncio.Barrier(1))
    turn: contextlib.AbstractAsyncContextManager[Any] = field(default_factory=contextlib.nullcontext)
    """Held for each request. A lock is fair, so with one the episodes take steps in rotation."""
    opening: contextlib.AbstractAsyncContextManager[Any] = field(default_factory=contextlib.nullcontext)
    """Held from start() to solution(). With a lock, a solution is for its own task even if sessions share state."""


@dataclass(frozen=True)
class Player:
    environment: Environment
    harness: Harness
    renderer: Renderer
    limits: LimitSettings
    sampling: SamplingSettings | None = None
    """With this, the run's budgets hold. Without it, they are generous."""

    async def play(self, take: Take, script: Script, company: Company) -> None:
        episode, started = take.episode, time.monotonic()
        episode.counts = dict.fromkeys(("tool_calls", "tool_errors", *self.harness.counters), 0.0)
        async with contextlib.AsyncExitStack() as stack:
            with _noting_error(take):
                async with company.opening:
                    opening = self.environment.session(take.task, _watch(take, company))
                    session = await stack.enter_async_context(opening)
                    take.solution = await session.solution() if script.reads_solution else None
            await company.barrier.wait()
            if episode.error is None:
                sampling = self.sampling or SamplingSettings(max_tokens=PLENTY)
                budget = Budget(episode, self._limits(take, script), sampling.max_tokens)
                replies = replies_for(script.steps(take), self.harness, episode)
                policy = Policy(ReferenceEngine(replies, self.renderer), 1)
                recorder = Recorder(episode, budget, policy, self.renderer, sampling, episode.episode_id)
                with _noting_error(take):
                    async with budget.running(session.seconds):
                        await self.harness.run(Play(session, recorder, episode.counts, budget))
            await company.barrier.wait()
            if episode.error is None:
                with _noting_error(take):
                    episode.reward, episode.metrics = await session.score()
        episode.seconds = time.monotonic() - started

    def _limits(self, take: Take, script: Script) -> LimitSettings:
        if self.sampling:
            return self.limits
        turns = len(take.solution or ()) + self.limits.turns if script.turns is None else script.turns
        return LimitSettings.model_construct(turns=turns, tool_calls=PLENTY, context_tokens=PLENTY, seconds=PLENTY)


@contextlib.contextmanager
def _noting_error(take: Take) -> Iterator[None]:
    try:
        yield
    except JudgeUnavailableError as error:  # which says nothing about the environment
        raise RunError(f"The audit cannot go on. {error}") from None
    except EpisodeError as error:
        take.episode.error = str(error)


def _watch(take: Take, company: Company) -> Callable[[Ask], Ask]:
    def wrap(ask: Ask) -> Ask:
        async def watched(method: str, **arguments: Any) -> Any:
            try:
                async with company.turn:
                    answer = await ask(method, **arguments)
            except EpisodeError:
                take.exchanges.append(Exchange(method, arguments, raised=True))
                raise
            take.exchanges.append(Exchange(method, arguments, answer))
            return answer

        return watched

    return wrap
