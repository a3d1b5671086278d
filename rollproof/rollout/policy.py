"""An engine and the version of the weights that it serves."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING

from rollproof.engine.interface import Adapter, Engine, Servers

if TYPE_CHECKING:
    from torch import Tensor


class Policy[Served = Engine]:
    """No call overlaps a change of weights, and one that arrives during a change runs on the new ones."""

    def __init__(self, engine: Served, concurrency: int) -> None:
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

    @property
    def serves_adapters(self) -> bool:
        return isinstance(self.engine, Servers) and self.engine.serves_adapters

    def replicas(self: Policy[Engine]) -> list[Policy[Engine]]:
        """For the probes, between syncs. In a mean over all replicas, one that is stale could hide."""
        if not isinstance(self.engine, Servers):
            return [self]
        policies = [Policy(engine, self.concurrency) for engine in self.engine.replicas()]
        for policy in policies:
            policy.version = self.version
        return policies

    async def sync(self: Policy[Engine], weights: Mapping[str, Tensor] | Adapter, version: int) -> None:
        async with self._door, contextlib.AsyncExitStack() as seats:
            for _ in range(self.concurrency):
                await seats.enter_async_context(self._seats)
            if isinstance(weights, Adapter):
                assert isinstance(self.engine, Servers)
                await self.engine.load_adapter(weights)
            else:
                await self.engine.load_weights(weights)
            self.version = version
