"""How many containers are open at once. Episodes wait in turn, before their time starts."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from fractions import Fraction

from terminal_bench.config import Sandbox
from terminal_bench.runtime import Runtime

MEMORY_SHARE = Fraction(3, 4)
CONTAINERS_PER_CPU = 2
"""An agent spends much of its time waiting for the model."""


class Slots:
    def __init__(self, runtime: Runtime, containers: int | None) -> None:
        self._runtime, self._containers = runtime, containers
        self._free = Fraction(1)
        self._door, self._freed = asyncio.Lock(), asyncio.Event()

    def share(self, sandbox: Sandbox) -> Fraction:
        """Of the machine."""
        if self._containers:
            return Fraction(1, self._containers)
        cpu = min(Fraction(sandbox.cpus) / self._runtime.cpus, Fraction(1)) / CONTAINERS_PER_CPU
        return min(max(cpu, sandbox.memory_mb / (MEMORY_SHARE * self._runtime.memory_mb)), Fraction(1))

    @contextlib.asynccontextmanager
    async def hold(self, sandbox: Sandbox) -> AsyncIterator[None]:
        share = self.share(sandbox)
        async with self._door:
            while self._free < share:
                self._freed.clear()
                await self._freed.wait()
            self._free -= share
        try:
            yield
        finally:
            self._free += share
            self._freed.set()
