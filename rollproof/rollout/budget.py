"""An episode's budgets. This is the only place that records truncation."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Iterator
from typing import NoReturn

from rollproof.config import LimitSettings
from rollproof.episode import Call, Cause, Episode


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

    def settle(self, call: Call) -> None:
        """After a call. An API counts the prompt only now, and a reply that lay past the window is not acted on."""
        if (call.prompt_tokens or 0) + (call.response_tokens or 0) > self._limits.context_tokens:
            self.exhaust("context")
        if call.finish == "length":  # if `sampling.max_tokens` did not stop it, a window did: ours or the engine's
            self._note("generation" if (call.response_tokens or call.max_tokens) >= self._max_tokens else "context")

    def exhaust(self, cause: Cause) -> NoReturn:
        self._note(cause)
        raise BudgetSpentError(cause)

    @contextlib.asynccontextmanager
    async def running(self, task_seconds: float | None = None) -> AsyncIterator[None]:
        """Run the harness until it returns or a budget ends it. A task may have a shorter time limit of its own."""
        try:
            async with asyncio.timeout(min(self._limits.seconds, task_seconds or math.inf)) as self._clock:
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
