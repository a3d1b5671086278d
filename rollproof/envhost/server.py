"""Serves one environment: a JSON request on each line of stdin, a JSON answer on each line of stdout.

This script runs in the environment's virtual environment, so it imports envkit and nothing of rollproof.
"""

import asyncio
import dataclasses
import importlib
import inspect
import json
import math
import os
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_args

from pydantic import ValidationError

from envkit import Environment, Options, OptionsError, Session, Split, Task, ToolError
from envkit.tools import tools_of

THREADS = 1024
"""Started as needed. With fewer than there are episodes, a slow tool would keep others waiting."""


async def _run(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    result = await asyncio.to_thread(function, *arguments, **named)
    return await result if inspect.isawaitable(result) else result


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {type(value).__name__}")
    return value


class Host:
    def __init__(self) -> None:
        self._build: Callable[[], Environment[Any]]
        self._environment: Environment[Any]
        self._sessions: dict[int, Session] = {}

    async def configure(self, entry: str, args: dict[str, Any]) -> dict[str, Any]:
        """Check the options without loading any data."""
        module_name, class_name = entry.split(":")
        try:
            environment_type = getattr(importlib.import_module(module_name), class_name)
        except (ModuleNotFoundError, AttributeError) as error:
            if error.name in (module_name, class_name):
                raise OptionsError(f"env.entry={entry}: {error}") from None
            raise
        bases = (base for ancestor in environment_type.__mro__ for base in vars(ancestor).get("__orig_bases__", ()))
        options_type: Any = next(
            (argument for base in bases for argument in get_args(base) if isinstance(argument, type)), Options
        )
        try:
            options = options_type.model_validate(args)
        except ValidationError as error:
            return {"problems": json.loads(error.json()), "keys": list(options_type.model_fields)}
        self._build = lambda: environment_type(options)
        return {"problems": [], "keys": []}

    async def load(self) -> dict[str, Any]:
        environment = self._environment = self._build()
        low, high = map(float, environment.reward_range)
        if not -math.inf < low < high < math.inf:
            raise OptionsError(f"The environment's reward_range=({low}, {high}) must be finite, the lowest first.")
        provenance = {str(key): str(value) for key, value in (await _run(environment.provenance)).items()}
        return {"provenance": provenance, "reward_range": [low, high], "stochastic": bool(environment.stochastic)}

    async def tasks(self, split: Split, count: int, seed: int) -> list[dict[str, Any]]:
        return [{"id": task.id, "data": task.data} for task in await _run(self._environment.tasks, split, count, seed)]

    async def start(self, session: int, data: dict[str, Any]) -> dict[str, Any]:
        started: Session = await _run(self._environment.start, Task(data))
        self._sessions[session] = started
        return {
            "instructions": _text("instructions", started.instructions),
            "prompt": _text("prompt", started.prompt),
            "tools": [tool.spec for tool in tools_of(type(started)).values()],
        }

    async def use(self, session: int, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        state = self._sessions[session]
        tools = tools_of(type(state))
        try:
            if name not in tools:
                raise ToolError(f"There is no tool named {name!r}. The tools are: {', '.join(tools) or 'none'}.")
            value, failed = await _run(getattr(state, name), **tools[name].validate(arguments)), False
        except ToolError as error:
            value, failed = str(error), True
        return {"value": value, "failed": failed, "done": bool(state.done)}

    async def respond(self, session: int, reply: str) -> str | None:
        state = self._sessions[session]
        answer = await _run(state.respond, reply)
        return None if answer is None or state.done else _text("the result of respond()", answer)

    async def solution(self, session: int) -> list[dict[str, Any]] | None:
        steps = await _run(self._sessions[session].solution)
        return None if steps is None else [dataclasses.asdict(step) for step in steps]

    async def score(self, session: int) -> dict[str, Any]:
        score = await _run(self._sessions[session].score)
        return {"reward": float(score.reward), "metrics": {str(k): float(v) for k, v in score.metrics.items()}}

    async def forget(self, session: int) -> None:
        self._sessions.pop(session, None)


async def serve() -> None:
    # The pipes move to private descriptors, so that an environment's print() or input() cannot corrupt them.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    host, loop = Host(), asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(THREADS))

    async def answer(number: int, method: str, arguments: dict[str, Any]) -> None:
        try:
            line = _encode([number, "ok", await getattr(host, method)(**arguments)])
        except OptionsError as error:
            line = _encode([number, "options", str(error)])
        except BaseException:  # an environment's sys.exit() too: it costs one episode, not all
            line = _encode([number, "error", traceback.format_exc()])
        answers.write(line)
        answers.flush()

    def read() -> None:
        """On a thread, so that the end of the pipe is noticed even when the environment blocks the loop."""
        try:
            for line in requests:
                asyncio.run_coroutine_threadsafe(answer(*json.loads(line)), loop)
        finally:
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=read, daemon=True).start()
    await asyncio.Event().wait()


def _encode(message: object) -> bytes:
    # Half a surrogate pair becomes "?": neither a tokenizer nor Parquet accepts one.
    return json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"


if __name__ == "__main__":
    asyncio.run(serve())
