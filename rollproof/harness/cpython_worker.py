"""The CPython REPL's side of its socket. It runs inside the sandbox, on the standard library alone.

The model's code shares this process and can undo anything here but the limits, so the host trusts none of it.
"""

import _thread
import ast
import builtins
import functools
import json
import multiprocessing
import os
import random
import resource
import site
import sys
import types
from collections.abc import Awaitable, Callable
from typing import Any

ERROR_CHARS = 2**16


class Host:
    """One exchange at a time: a thread that calls a function between blocks waits for the next block."""

    def __init__(self) -> None:
        self._reader, self._writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self._turn, self.pid = _thread.allocate_lock(), os.getpid()

    def receive(self) -> Any:
        return json.loads(self._reader.readline() or os._exit(0))

    def exchange(self, **message: Any) -> Any:
        line = json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n"
        with self._turn:
            self._writer.write(line)
            self._writer.flush()
            return self.receive()

    def function(self, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            if os.getpid() != self.pid:
                raise RuntimeError(f"{name}() cannot be called from a child process")
            try:
                text = json.dumps([arguments, named], allow_nan=False)
            except (TypeError, ValueError, RecursionError) as error:
                raise ValueError(f"Arguments must be JSON values: {error}") from None
            answer = self.exchange(function=name, arguments=text)
            if "error" in answer:
                raise ValueError(answer["error"])
            return answer["value"]

        call.__name__ = call.__qualname__ = name
        return call


def confine(user: int | None, memory: int, processes: int) -> None:
    with open("/proc/self/oom_score_adj", "w") as score:  # noqa: PTH123
        score.write("1000")  # if the machine runs out of memory, the sandbox goes first
    with open("/proc/self/statm") as sizes:  # noqa: PTH123
        memory += int(sizes.read().split()[0]) * resource.getpagesize()
    if user is not None:
        os.fchmod(1, 0o666)  # or the new user could not open /dev/stdout
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)
    for kind, limit in ((resource.RLIMIT_AS, memory), (resource.RLIMIT_NPROC, processes), (resource.RLIMIT_CORE, 0)):
        resource.setrlimit(kind, (limit, limit))
    _thread.stack_size(2**21)  # stacks count as memory, and the default is 8 MB


async def settled(value: Any) -> Any:
    """Models write both `tool()` and `await tool()`, so anything may be awaited."""
    return await value if isinstance(value, Awaitable) else value


@functools.cache
def event_loop() -> Any:
    import asyncio  # slow to import, and most blocks await nothing

    return asyncio.new_event_loop()


def run(code: str, names: dict[str, Any]) -> str | None:
    try:
        tree = ast.parse(code, "<repl>")
        for node in [node for node in ast.walk(tree) if isinstance(node, ast.Await)]:
            node.value = ast.Call(ast.Name("__settled__", ast.Load()), [node.value], [])
        block = compile(ast.fix_missing_locations(tree), "<repl>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if waiting := eval(block, names):
            event_loop().run_until_complete(waiting)
    except BaseException as error:
        if not (isinstance(error, SystemExit) and not error.code):
            return f"{type(error).__name__}: {error}".removesuffix(": ")[:ERROR_CHARS]
    return None


def serve() -> None:
    host = Host()
    setup = host.receive()
    confine(**setup["limits"])
    random.seed(setup["seed"])
    site.setquit()
    multiprocessing.set_start_method("fork")  # a new process could not import the functions that the code defines
    sys.path.insert(0, "")
    vars(builtins)["__settled__"] = settled
    main = sys.modules["__main__"] = types.ModuleType("__main__")  # where pickle looks for the code's own classes
    vars(main).update(setup["variables"] | {name: host.function(name) for name in setup["functions"]})
    error = None
    while os.getpid() == host.pid:  # a forked child ends with its block
        error = run(host.exchange(error=error)["code"], vars(main))
    os._exit(bool(error))


if __name__ == "__main__":
    serve()
