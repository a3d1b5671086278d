"""A Python REPL in a Monty sandbox: no files, processes or network, and limits on time, memory and output."""

import ast
import builtins
import contextlib
import json
import warnings
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pydantic_monty as monty
from pydantic_core import from_json

from rollproof.config import HarnessSettings
from rollproof.errors import EpisodeError

OUTPUT_BYTES = 2**20
ARGUMENT_CHARS = 2**20
HOST_CALLS = 100_000
_RESTARTED = "The REPL was restarted, and its variables are gone."

Function = Callable[..., Awaitable[Any]]


class RaiseInSandboxError(Exception):
    """A function's way to raise a `ValueError` in the model's code."""


class StopCodeError(Exception):
    """A function's way to end the model's code where it stands. The message is added to the output."""


@dataclass(frozen=True)
class Outcome:
    output: str
    failed: bool = False


class Repl:
    def __init__(
        self,
        pool: monty.AsyncMonty,
        settings: HarnessSettings,
        functions: Mapping[str, Function],
        variables: dict[str, Any],
        seed: str,
    ) -> None:
        self._pool, self._settings = pool, settings
        # Monty looks among its built-ins first, so a function such as `open` or `type` is bound by an assignment.
        aliases = {name: f"_host_{name}" for name in functions if hasattr(builtins, name)}
        self._bindings = "\n".join(f"{name} = {alias}" for name, alias in aliases.items())
        self._functions = {aliases.get(name, name): function for name, function in functions.items()}
        self._names = {**variables, **self._functions}
        self._policy = monty.OSPolicy(sleep="zero", random_start={"seed": seed})
        self._session: monty.AsyncMontySession | None = None
        self._checkout = contextlib.AsyncExitStack()

    async def run(self, code: str) -> Outcome:
        """What the code printed, then its last expression or its error."""
        printed = monty.CollectString(OUTPUT_BYTES)
        try:
            await self._feed(_showing_last_expression(code), printed)
        except StopCodeError as stop:
            await self.aclose()
            return Outcome(f"{printed.output}{stop}")
        except monty.MontyError as error:
            if isinstance(error, monty.MontyCrashedError) and not error.timed_out:
                raise EpisodeError(f"The sandbox crashed: {error}") from None
            message = str(error)
            if isinstance(error, monty.MontySyntaxError):
                message = f"SyntaxError: {message}"
            elif isinstance(error, monty.MontyCrashedError) or isinstance(
                error.exception(), TimeoutError | MemoryError
            ):
                await self.aclose()  # a limit stops the interpreter anywhere, so its heap cannot be trusted
                message = f"{message}\n{_RESTARTED}"
            return Outcome(f"{printed.output}{message}", failed=True)
        return Outcome(printed.output.removesuffix("\n"))

    async def aclose(self) -> None:
        self._session = None
        await self._checkout.aclose()

    async def _feed(self, code: str, printed: monty.CollectString) -> None:
        if self._session is None:
            limits = monty.ResourceLimits(
                max_feed_duration_secs=self._settings.code_seconds,
                max_memory=self._settings.code_memory_mb * 2**20,
                max_suspensions=HOST_CALLS,
            )
            checkout = self._pool.checkout(limits=limits, os_policy=self._policy)
            self._session = await self._checkout.enter_async_context(checkout)
            if self._bindings:
                await self._feed(self._bindings, printed)
        state = await self._session.feed_start(code, external_lookup=self._names, print_callback=printed)
        while not isinstance(state, monty.MontyComplete):
            if isinstance(state, monty.AsyncFunctionSnapshot) and self._is_ours(state):
                state = await self._answer(state)
            else:
                state = await state.resume_auto()

    def _is_ours(self, call: monty.AsyncFunctionSnapshot) -> bool:
        return call.function_name in self._functions and not call.is_os_function and call.object_id is None

    async def _answer(self, call: monty.AsyncFunctionSnapshot) -> monty.AsyncSnapshot:
        result: monty.ExternalSettledResult
        try:
            arguments, named = _as_json([call.args, call.kwargs])
            result = {"return_value": await self._functions[call.function_name](*arguments, **named)}
        except RaiseInSandboxError as error:
            result = {"exception": ValueError(str(error))}
        if not call.allow_eager_await:
            return await call.resume(result)
        # Models write both `tool()` and `await tool()`. The second needs a future, which is settled at once.
        call_id = call.call_id
        waiting = await call.resume({"future": ...})
        assert isinstance(waiting, monty.AsyncFutureSnapshot)
        return await waiting.resume({call_id: result})


def _as_json(value: Any) -> Any:
    """Piece by piece, since a small value in the sandbox can unfold into an enormous one."""
    pieces, size = [], 0
    try:
        for piece in json.JSONEncoder(allow_nan=False).iterencode(value):
            pieces.append(piece)
            if (size := size + len(piece)) > ARGUMENT_CHARS:
                raise StopCodeError(f"Error: a call's arguments are over {ARGUMENT_CHARS} characters.\n{_RESTARTED}")
        return from_json("".join(pieces))  # which also limits the nesting
    except (TypeError, ValueError, RecursionError) as error:
        raise RaiseInSandboxError(f"Arguments must be JSON values: {error}") from None


def _showing_last_expression(code: str) -> str:
    """Print it inside the sandbox, where the limits hold. The code is parsed here, never run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return f"{code}\nNone"  # Monty words the error
    if not statements or not isinstance(last := statements[-1], ast.Expr):
        return code
    lines = code.encode().splitlines()
    line = lines[last.lineno - 1]
    lines[last.lineno - 1] = line[: last.col_offset] + b"_ = " + line[last.col_offset :]
    return b"\n".join([*lines, b"if _ is not None: print(_)"]).decode()
