"""Tells when an environment hangs. Its clock stands still while the environment waits for the judge."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

_LEAST_WAIT = 0.05


class Watchdog:
    def __init__(self) -> None:
        self._pauses = 0
        self._paused_at = self._lost = 0.0

    def watch(self, answer: asyncio.Future[Any], seconds: float, bite: Callable[[], None]) -> None:
        """This outlives a cancelled wait: a call that hangs after its episode's time ran out is still a hang."""
        loop, deadline = asyncio.get_running_loop(), self._now() + seconds
        timer: asyncio.TimerHandle

        def look() -> None:
            nonlocal timer
            if (left := deadline - self._now()) > 0:
                timer = loop.call_later(max(left, _LEAST_WAIT), look)
            else:
                bite()

        timer = loop.call_later(seconds, look)
        answer.add_done_callback(lambda _: timer.cancel())

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For every call in flight, since one session may wait for a lock that another holds while it is judged."""
        if not self._pauses:
            self._paused_at = time.monotonic()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._lost += time.monotonic() - self._paused_at

    def _now(self) -> float:
        return (self._paused_at if self._pauses else time.monotonic()) - self._lost
