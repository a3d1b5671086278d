"""The agent's shell: this end of `shell.bash`."""

import asyncio
import contextlib
import secrets
from pathlib import Path

from terminal_bench.container import Container
from terminal_bench.output import Output
from terminal_bench.runtime import end, spawn

GRACE_SECONDS = 10
_SERVER = Path(__file__).with_name("shell.bash").read_text()
_KILLED = 137


class Shell:
    def __init__(self, container: Container, user: str | None, prelude: str) -> None:
        self._container, self._user, self._prelude = container, user, prelude
        self._server: tuple[asyncio.subprocess.Process, Output] | None = None
        self._turn = asyncio.Lock()
        self._over = False
        self.commands = self.timeouts = 0

    async def run(self, command: str, seconds: float) -> str:
        async with self._turn:
            if self._server is None and not self._over:
                process = await spawn(self._container.runtime.name, *self._container.bash(self._user))
                self._server = process, Output(process.stdout)
                self._send(self._prelude + _SERVER)
            if self._over or self._server is None:
                return "[the episode is over]"
            self.commands += 1
            output, mark = self._server[1], secrets.token_hex(8)
            self._send(mark, command)
            if late := (answered := await _wait(output, f"{mark}.", seconds)) is None:
                self.timeouts += 1
                self._send("")
                answered = await _wait(output, f"{mark}.", GRACE_SECONDS)
            text, _, rest = output.take().partition(mark)
            if not answered:
                await self._drop()
            note = _note(int(rest[:3]) if answered else None, seconds if late else None)
            return f"{text.rstrip()}\n{note}".strip("\n") if note else text or "[no output]"

    async def leave(self) -> None:
        """Stop a running command, take no other, and end unless the agent's jobs still run."""
        self._over = True
        self._send("")
        with contextlib.suppress(TimeoutError):  # a shell that the agent has frozen counts as one of its jobs
            async with asyncio.timeout(GRACE_SECONDS), self._turn:
                if self._server:
                    self._send("leave", mark := secrets.token_hex(8))
                    await self._server[1].until(mark.encode())

    async def close(self) -> None:
        self._over = True
        await self._drop()

    async def _drop(self) -> None:
        server, self._server = self._server, None
        if server:
            await end(server[0])

    def _send(self, *fields: str) -> None:
        if self._server and (pipe := self._server[0].stdin) and not pipe.is_closing():
            pipe.write("".join(f"{field}\0" for field in fields).encode(errors="replace"))


async def _wait(output: Output, mark: str, seconds: float) -> bool | None:
    """Whether the mark came before the shell's end. None if neither came in time."""
    with contextlib.suppress(TimeoutError):
        return await asyncio.wait_for(output.until(mark.encode()), seconds)
    return None


def _note(status: int | None, timeout: float | None) -> str:
    if timeout:
        return f"[stopped after {timeout:g} s: raise `timeout`, or run it in the background with &]"
    if status is None:
        return "[the shell died, and the next command starts another]"
    if status == _KILLED:
        return f"[exit status {status}: killed, perhaps for using too much memory]"
    return f"[exit status {status}]" if status else ""
