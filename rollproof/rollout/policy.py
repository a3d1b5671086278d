"""An engine and the version of the weights that it serves."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING

from rollproof.engine.interface import Engine

if TYPE_CHECKING:
    from torch import Tensor


class Policy:
    """No call overlaps a change of weights, and one that arrives during a change runs on the new ones."""

    def __init__(self, engine: Engine, concurrency: int) -> None:
        self.engine, self.concurrency = engine, concurrency
        self.version = 0
        self._seats = asyncio.Semaphore(concurrency)
        self._door = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def seat(self) -> AsyncIterator[int]:
        """Wait for room in the engine, and yield the version that the call will run on."""
        async with self._door:
            await self._seats.acquire()
        try:
            yield self.version
        finally:
            self._seats.release()

    async def sync(self, weights: "Mapping[str, Tensor]", version: int) -> None:
        async with self._door, contextlib.AsyncExitStack() as seats:
            for _ in range(self.concurrency):
                await seats.enter_async_context(self._seats)
            await self.engine.load_weights(weights)
            self.version = version
