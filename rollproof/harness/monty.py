"""A REPL in a Monty sandbox: a subset of Python with no files, processes or network."""

import builtins
import contextlib

import pydantic_monty as monty

from rollproof.config import HarnessSettings
from rollproof.errors import EpisodeError
from rollproof.harness.refusals import is_refusal
from rollproof.harness.repl import OUTPUT_BYTES, LimitError, RaiseInSandboxError, Repl, Scope, call

HOST_CALLS = 100_000


class MontyRepl(Repl):
    def __init__(self, pool: monty.AsyncMonty, settings: HarnessSettings, scope: Scope) -> None:
        self._pool, self._settings = pool, settings
        # Monty looks among its built-ins first, so a function such as `open` or `type` is bound by an assignment.
        aliases = {name: f"_host_{name}" for name in scope.functions if hasattr(builtins, name)}
        self._bindings = "\n".join(f"{name} = {alias}" for name, alias in aliases.items())
        self._functions = {aliases.get(name, name): function for name, function in scope.functions.items()}
        self._names = {**scope.variables, **self._functions}
        self._policy = monty.OSPolicy(sleep="zero", random_start={"seed": scope.seed})
        self._session: monty.AsyncMontySession | None = None
        self._checkout = contextlib.AsyncExitStack()

    async def aclose(self) -> None:
        self._session = None
        await self._checkout.aclose()

    async def _execute(self, code: str) -> str | None:
        self._output = monty.CollectString(OUTPUT_BYTES)
        try:
            await self._feed(code)
        except monty.MontySyntaxError as error:
            return f"SyntaxError: {error}"
        except monty.MontyCrashedError as error:
            raise (LimitError(error) if error.timed_out else EpisodeError(f"The sandbox crashed: {error}")) from None
        except monty.MontyError as error:
            if isinstance(error.exception(), TimeoutError | MemoryError):
                raise LimitError(error) from None
            return str(error)
        return None

    def _printed(self) -> str:
        return self._output.output

    def _is_refusal(self, error: str, code: str) -> bool:
        return is_refusal(error, code)

    async def _feed(self, code: str) -> None:
        if self._session is None:
            limits = monty.ResourceLimits(
                max_feed_duration_secs=self._settings.code_seconds,
                max_memory=self._settings.code_memory_mb * 2**20,
                max_suspensions=HOST_CALLS,
            )
            checkout = self._pool.checkout(limits=limits, os_policy=self._policy)
            self._session = await self._checkout.enter_async_context(checkout)
            if self._bindings:
                await self._feed(self._bindings)
        state = await self._session.feed_start(code, external_lookup=self._names, print_callback=self._output)
        while not isinstance(state, monty.MontyComplete):
            if isinstance(state, monty.AsyncFunctionSnapshot) and self._is_ours(state):
                state = await self._answer(state)
            else:
                state = await state.resume_auto()

    def _is_ours(self, request: monty.AsyncFunctionSnapshot) -> bool:
        return request.function_name in self._functions and not request.is_os_function and request.object_id is None

    async def _answer(self, request: monty.AsyncFunctionSnapshot) -> monty.AsyncSnapshot:
        result: monty.ExternalSettledResult
        try:
            result = {"return_value": await call(self._functions[request.function_name], request.args, request.kwargs)}
        except RaiseInSandboxError as error:
            result = {"exception": ValueError(str(error))}
        if not request.allow_eager_await:
            return await request.resume(result)
        # Models write both `tool()` and `await tool()`. The second needs a future, which is settled at once.
        call_id = request.call_id
        waiting = await request.resume({"future": ...})
        assert isinstance(waiting, monty.AsyncFutureSnapshot)
        return await waiting.resume({call_id: result})
