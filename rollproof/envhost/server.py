"""Serves one environment: a JSON request on each line of stdin, a JSON answer on each line of stdout.

This script runs in the environment's virtual environment, so it imports envkit and nothing of rollproof.
"""

import asyncio
import dataclasses
import functools
import importlib
import inspect
import itertools
import json
import math
import os
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, Protocol, get_args, runtime_checkable

from pydantic import ValidationError

from envkit import Environment, Judge, JudgeError, Options, OptionsError, Session, Split, Task, ToolError
from envkit.tools import tools_of

THREADS = 1024
"""Started as needed. With fewer than there are episodes, a slow tool would keep others waiting."""


@runtime_checkable
class OwnLoop(Protocol):
    """A session that calls the model itself, as those of the verifiers bridge do."""

    def begin_loop(self, url: str, secret: str) -> None: ...

    async def follow_loop(self) -> dict[str, Any] | None: ...

    def halt_loop(self) -> None: ...

    async def validate(self) -> bool | None: ...


async def _run(function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **named)
    result = await asyncio.to_thread(function, *arguments, **named)
    return await result if inspect.isawaitable(result) else result


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be text, not {type(value).__name__}")
    return value


def _seconds(name: str, value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number or None, not {value}")
    return None if value is None else float(value)


def _texts(facts: dict[Any, Any]) -> dict[str, str]:
    return {str(key): str(value) for key, value in facts.items()}


def _declared(environment_type: type, method: str, options: Options) -> Any:
    if not inspect.ismethod(declare := getattr(environment_type, method)):
        raise OptionsError(f"{environment_type.__name__}.{method} must be a @classmethod that takes the options.")
    return declare(options)


def _names(environment_type: type, method: str, options: Options) -> list[str]:
    if isinstance(names := _declared(environment_type, method, options), str):
        raise OptionsError(f"{environment_type.__name__}.{method} must return a list of names, not one text.")
    return [_text(f"each of {method}()", name) for name in names]


class Pipe:
    """Everything that is sent to rollproof: answers, and requests for its judge."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._writing, self._numbers = file, threading.Lock(), itertools.count()
        self._verdicts: dict[int, Future[dict[str, str]]] = {}

    def send(self, number: int, status: str, value: object) -> None:
        # Half a surrogate pair becomes "?": neither a tokenizer nor Parquet accepts one.
        line = json.dumps([number, status, value], ensure_ascii=False).encode(errors="replace") + b"\n"
        with self._writing:
            self._file.write(line)
            self._file.flush()

    def ask_judge(self, session: int, messages: list[dict[str, str]], labels: list[str]) -> str:
        number = next(self._numbers)
        verdict = self._verdicts[number] = Future()
        self.send(number, "judge", {"session": session, "messages": messages, "labels": labels})
        if "error" in (answer := verdict.result()):
            raise JudgeError(answer["error"])
        return answer["verdict"]

    def take_verdict(self, number: int, answer: dict[str, str]) -> None:
        self._verdicts.pop(number).set_result(answer)


class Host:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._build: Callable[[], Environment[Any]]
        self._environment: Environment[Any]
        self._sessions: dict[int, Session] = {}
        self._starting: dict[int, asyncio.Future[None]] = {}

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
        kinds = ("secrets", "optional_secrets", "variables")
        return {
            "problems": [],
            "needs": {kind: _names(environment_type, kind, options) for kind in kinds},
            "uses_judge": bool(_declared(environment_type, "uses_judge", options)),
        }

    async def load(self) -> dict[str, Any]:
        environment = self._environment = self._build()
        low, high = map(float, environment.reward_range)
        if not -math.inf < low < high < math.inf:
            raise OptionsError(f"The environment's reward_range=({low}, {high}) must be finite, the lowest first.")
        return {
            "provenance": _texts(await _run(environment.provenance)),
            "skipped": _texts(await _run(environment.skipped)),
            "reward_range": [low, high],
            "stochastic": bool(environment.stochastic),
            "call_seconds": _seconds("Environment.call_seconds", environment.call_seconds),
        }

    async def tasks(self, split: Split, count: int, seed: int) -> list[dict[str, Any]]:
        return [{"id": task.id, "data": task.data} for task in await _run(self._environment.tasks, split, count, seed)]

    async def start(self, session: int, data: dict[str, Any]) -> dict[str, Any]:
        starting = self._starting[session] = asyncio.get_running_loop().create_future()
        try:
            started: Session = await _run(self._environment.start, Task(data))
            self._sessions[session] = started
        finally:
            starting.set_result(None)
        if isinstance(started.judge, Judge):  # or else the name means something of the session's own
            vars(started)["judge"] = Judge(functools.partial(self._pipe.ask_judge, session))
        return {
            "seconds": _seconds("Session.seconds", started.seconds),
            "instructions": _text("instructions", started.instructions),
            "prompt": _text("prompt", started.prompt),
            "tools": [tool.spec for tool in tools_of(type(started)).values()],
            "own_loop": isinstance(started, OwnLoop),
        }

    async def begin(self, session: int, url: str, secret: str) -> None:
        self._own_loop(session).begin_loop(url, secret)

    async def follow(self, session: int) -> dict[str, Any] | None:
        return await self._own_loop(session).follow_loop()

    async def halt(self, session: int) -> None:
        self._own_loop(session).halt_loop()

    async def validate(self, session: int) -> bool | None:
        return await self._own_loop(session).validate()

    def _own_loop(self, session: int) -> OwnLoop:
        state = self._sessions[session]
        assert isinstance(state, OwnLoop)
        return state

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

    async def close(self, session: int) -> None:
        """An episode that was cancelled while it started is closed as soon as it has."""
        if starting := self._starting.pop(session, None):
            await starting
        state = self._sessions.pop(session, None)
        if state is not None and not hasattr(state.close, "is_tool"):  # a tool of that name is the agent's to call
            try:
                await _run(state.close)
            except BaseException:
                traceback.print_exc()


async def serve() -> None:
    # The pipes move to private descriptors, so that an environment's print() or input() cannot corrupt them.
    requests, pipe = os.fdopen(os.dup(0), "rb"), Pipe(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    host, loop = Host(pipe), asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(THREADS))

    async def answer(number: int, method: str, arguments: dict[str, Any]) -> None:
        try:
            pipe.send(number, "ok", await getattr(host, method)(**arguments))
        except OptionsError as error:
            pipe.send(number, "options", str(error))
        except BaseException:  # an environment's sys.exit() too: it costs one episode, not all
            pipe.send(number, "error", traceback.format_exc())

    def read() -> None:
        """On a thread, so that verdicts and the end of the pipe arrive even when the environment blocks the loop."""
        try:
            for number, method, arguments in map(json.loads, requests):
                if method == "verdict":
                    pipe.take_verdict(number, arguments)
                else:
                    asyncio.run_coroutine_threadsafe(answer(number, method, arguments), loop)
        finally:
            os.killpg(0, signal.SIGKILL)

    threading.Thread(target=read, daemon=True).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
