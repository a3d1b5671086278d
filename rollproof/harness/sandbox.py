"""One life of a process under bubblewrap: a socket to talk on, and the output of everything that it starts."""

import asyncio
import contextlib
import json
import os
import signal
import socket
from collections.abc import Sequence
from typing import Any

from rollproof.harness.repl import ARGUMENT_CHARS, OUTPUT_BYTES

LINE_BYTES = 2 * ARGUMENT_CHARS + 1000
"""Arguments travel as JSON inside a JSON string, which can double them."""


class Sandbox:
    def __init__(self) -> None:
        self.output = bytearray()
        """Past `OUTPUT_BYTES` the socket is cut. Its owner empties it."""
        self._loop = asyncio.get_running_loop()
        self._resources = contextlib.AsyncExitStack()

    async def start(self, command: Sequence[str]) -> None:
        ours, theirs = socket.socketpair()
        self._resources.enter_context(ours)
        with theirs, contextlib.ExitStack() as passed:
            self._printing, printing = self._pipe(passed)
            self._reporting, reporting = self._pipe(passed)
            self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=LINE_BYTES)
            self._resources.callback(self._writer.transport.abort)
            self._process = await asyncio.create_subprocess_exec(
                *(command[0], "--info-fd", str(reporting), *command[1:]),
                stdin=theirs.fileno(),
                stdout=printing,
                stderr=printing,
                pass_fds=[reporting],
                env={},  # bubblewrap's own process is visible from inside
                start_new_session=True,
            )
        self._resources.push_async_callback(self._kill)
        self._loop.add_reader(self._printing, self.collect)

    async def exchange(self, message: dict[str, Any]) -> bytes:
        """The next line, which is empty once the process has ended. `ValueError` if it is over `LINE_BYTES`."""
        try:
            self._writer.write(json.dumps(message).encode() + b"\n")
            await self._writer.drain()
            return await self._reader.readline()
        except ConnectionError:
            return b""

    def collect(self) -> None:
        """Take what has been printed so far."""
        with contextlib.suppress(BlockingIOError):
            while len(self.output) <= OUTPUT_BYTES and (chunk := os.read(self._printing, 2**16)):
                self.output += chunk
            self._loop.remove_reader(self._printing)  # it is over the limit, or at its end
        if len(self.output) > OUTPUT_BYTES:
            self._writer.transport.abort()

    async def aclose(self) -> None:
        await self._resources.aclose()

    def _pipe(self, passed: contextlib.ExitStack) -> tuple[int, int]:
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        self._resources.callback(os.close, reading)
        passed.callback(os.close, writing)
        return reading, writing

    async def _kill(self) -> None:
        self.collect()
        self._loop.remove_reader(self._printing)
        if self._process.returncode is None:
            try:
                # The kernel ends a namespace with its first process, and bubblewrap exits once that is done.
                target = json.loads(os.read(self._reporting, 2**16))["child-pid"]
            except BlockingIOError, ValueError:  # it has not got that far
                target = -self._process.pid
            with contextlib.suppress(ProcessLookupError):
                os.kill(target, signal.SIGKILL)
        await self._process.wait()
