"""An episode's budgets. This is the only place that records truncation."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import NoReturn

from rollproof.config import LimitSettings
from rollproof.episode import Cause, Episode


class BudgetSpentError(Exception):
    """Unwinds the harness. The episode is already marked as truncated, and will be scored."""

    def __init__(self, cause: Cause) -> None:
        super().__init__(f"out of budget: {cause}")
        self.cause = cause


class Budget:
    def __init__(self, episode: Episode, limits: LimitSettings, max_tokens: int) -> None:
        self._episode, self._limits, self._max_tokens = episode, limits, max_tokens
        self._turns = self._tool_calls = self._queueing = 0
        self._seconds_left = limits.seconds
        self._clock: asyncio.Timeout | None = None

    @property
    def turns_left(self) -> int:
        return self._limits.turns - self._turns

    def take_turn(self, prompt_tokens: int) -> int:
        """Return how many tokens the call may sample."""
        if not self.turns_left:
            self.exhaust("turns")
        room = self._limits.context_tokens - prompt_tokens
        if room <= 0:
            self.exhaust("context")
        self._turns += 1
        return min(room, self._max_tokens)

    def take_tool_call(self) -> None:
        if self._tool_calls == self._limits.tool_calls:
            self.exhaust("tool_calls")
        self._tool_calls += 1

    def note_cut(self, response_tokens: int) -> None:
        """A reply was stopped short. If `sampling.max_tokens` did not do it, a window did: ours or the engine's."""
        self._note("generation" if response_tokens >= self._max_tokens else "context")

    def exhaust(self, cause: Cause) -> NoReturn:
        self._note(cause)
        raise BudgetSpentError(cause)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the harness until it returns or a budget ends it."""
        try:
            async with asyncio.timeout(self._limits.seconds) as self._clock:
                yield
        except BudgetSpentError:
            pass
        except TimeoutError:
            if not (self._clock and self._clock.expired()):
                raise
            self._note("time")

    @contextlib.contextmanager
    def queueing(self) -> Iterator[None]:
        """Stop the clock while any of the episode's agents waits for the engine."""
        assert self._clock
        now = asyncio.get_running_loop().time
        if (deadline := self._clock.when()) is not None and not self._clock.expired():
            self._seconds_left = deadline - now()
            self._clock.reschedule(None)
        self._queueing += 1
        try:
            yield
        finally:
            self._queueing -= 1
            if not self._queueing and not self._clock.expired():
                self._clock.reschedule(now() + self._seconds_left)

    def _note(self, cause: Cause) -> None:
        if cause not in self._episode.causes:
            self._episode.causes.append(cause)
