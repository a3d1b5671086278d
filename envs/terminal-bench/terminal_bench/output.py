"""A process's output, read as it comes and kept within bounds."""

import asyncio

KEPT_BYTES = 32 * 1024
"""Of the start, and as many of the end."""


class Output:
    """It is always drained, since a server that the agent left running would block on a full pipe."""

    def __init__(self, stream: asyncio.StreamReader | None) -> None:
        assert stream
        self._head = self._tail = b""
        self._dropped = self._waiting = 0
        self._mark = b""
        self._arrived = asyncio.Event()
        self._reading = asyncio.create_task(self._read(stream))

    async def until(self, mark: bytes = b"") -> bool:
        """Wait for the mark. False if the stream ends first, which is all that it waits for without a mark."""
        self._mark = mark
        self._waiting += 1
        try:
            self._arrived.clear()
            if not (self._has_mark() or self._reading.done()):
                await self._arrived.wait()
            return self._has_mark()
        finally:
            self._waiting -= 1

    def take(self) -> str:
        """What came since the last call."""
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        text = (self._head + gap + self._tail).decode(errors="replace")
        self._head, self._tail, self._dropped, self._mark = b"", b"", 0, b""
        return text

    def _has_mark(self) -> bool:
        return bool(self._mark) and self._mark in self._tail

    async def _read(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(2**18):
            self._tail += chunk
            if self._has_mark():
                self._arrived.set()
            elif (excess := len(self._tail) - KEPT_BYTES) > 0:
                kept = min(excess, KEPT_BYTES - len(self._head))
                self._head, self._tail = self._head + self._tail[:kept], self._tail[excess:]
                self._dropped += excess - kept
            # Between commands, a job that prints without end gets little of this process's time.
            await asyncio.sleep(0 if self._waiting and not self._has_mark() else 0.02)
        self._arrived.set()
