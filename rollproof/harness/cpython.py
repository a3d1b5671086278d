"""A REPL on CPython under bubblewrap. The code can write to the socket itself, so every line from it is checked."""

import asyncio
import secrets
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from rollproof.config import HarnessSettings
from rollproof.errors import EpisodeError
from rollproof.harness import bubblewrap
from rollproof.harness.repl import (
    ARGUMENTS_TOO_LONG,
    NOT_JSON,
    OUTPUT_BYTES,
    LimitError,
    RaiseInSandboxError,
    Repl,
    Scope,
    call,
)
from rollproof.harness.sandbox import Sandbox

PROCESSES = 32
"""Threads count too."""
START_SECONDS = 60
_GARBLED = "Error: the code wrote to the REPL's own connection."


class _Call(BaseModel, extra="forbid"):
    function: str
    arguments: str


class _Done(BaseModel, extra="forbid"):
    error: str | None


_MESSAGE: TypeAdapter[_Call | _Done] = TypeAdapter(_Call | _Done)
_ARGUMENTS = TypeAdapter(tuple[list[Any], dict[str, Any]])


class CPythonRepl(Repl):
    def __init__(self, command: Sequence[str], settings: HarnessSettings, scope: Scope) -> None:
        self._command, self._settings, self._scope = command, settings, scope
        self._sandbox: Sandbox | None = None

    async def aclose(self) -> None:
        if sandbox := self._sandbox:
            self._sandbox = None
            await sandbox.aclose()

    async def _execute(self, code: str) -> str | None:
        sandbox = self._sandbox or await self._start()
        self._seconds_left = self._settings.code_seconds
        message = await self._exchange(sandbox, {"code": code})
        while isinstance(message, _Call):
            message = await self._exchange(sandbox, await self._answer(message))
        if message.error and message.error.startswith("MemoryError"):
            raise LimitError(f"MemoryError: memory limit exceeded: {self._settings.code_memory_mb} MB")
        return message.error

    def _printed(self) -> str:
        text = self._output[:OUTPUT_BYTES].decode(errors="replace")
        self._output.clear()
        return text

    async def _start(self) -> Sandbox:
        sandbox = self._sandbox = Sandbox()
        self._output = sandbox.output
        # A user of its own, from a range that systems leave free, since the kernel counts processes by user.
        user = 0x7000_0000 + secrets.randbits(24) if bubblewrap.is_root() else None
        setup = {
            "limits": {"user": user, "memory": self._settings.code_memory_mb * 2**20, "processes": PROCESSES},
            "functions": list(self._scope.functions),
            "variables": dict(self._scope.variables),
            "seed": self._scope.seed,
        }
        try:
            async with asyncio.timeout(START_SECONDS):
                await sandbox.start(self._command)
                if await sandbox.exchange(setup):
                    return sandbox
            problem = "it exited"
        except OSError as error:
            problem = str(error) or f"no answer in {START_SECONDS} s"
        await self.aclose()
        raise EpisodeError(f"The sandbox did not start: {self._printed().strip()[-500:] or problem}")

    async def _exchange(self, sandbox: Sandbox, message: dict[str, Any]) -> _Call | _Done:
        """Whatever goes wrong is a limit, not an episode's error, which would let code escape a low reward."""
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._seconds_left):
                line = await sandbox.exchange(message)
        except TimeoutError:
            raise LimitError(f"TimeoutError: time limit exceeded: {self._settings.code_seconds:g} s") from None
        except ValueError:
            raise LimitError(ARGUMENTS_TOO_LONG) from None
        self._seconds_left -= time.monotonic() - began
        sandbox.collect()
        if len(sandbox.output) > OUTPUT_BYTES:
            raise LimitError(f"MemoryError: output limit exceeded: {OUTPUT_BYTES} bytes")
        try:
            return _MESSAGE.validate_json(line)
        except ValidationError:
            raise LimitError(_GARBLED if line else "Error: the REPL's process ended.") from None

    async def _answer(self, request: _Call) -> dict[str, Any]:
        if not (function := self._scope.functions.get(request.function)):
            raise LimitError(_GARBLED)
        try:
            arguments, named = _ARGUMENTS.validate_json(request.arguments)
        except ValidationError as error:
            return {"error": f"{NOT_JSON}: {error.errors()[0]['msg']}"}
        try:
            return {"value": await call(function, arguments, named)}
        except RaiseInSandboxError as error:
            return {"error": str(error)}


async def working_command(private: Iterable[Path] = ()) -> list[str]:
    """The sandbox's command, once it has run a block. `ConfigError` if it cannot."""
    command = bubblewrap.command(private)
    repl = CPythonRepl(command, HarnessSettings(code_seconds=START_SECONDS), Scope({}, {}, ""))
    try:
        outcome = await repl.run("import zlib")  # an extension, which needs the system's libraries too
    except EpisodeError as error:
        raise bubblewrap.unavailable(str(error).removeprefix("The sandbox did not start: ")) from None
    finally:
        await repl.aclose()
    if outcome.failed:
        raise bubblewrap.unavailable(outcome.output)
    return command
