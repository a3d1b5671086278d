"""An environment as the rest of rollproof sees it. A crash or a hang costs only the episodes in flight."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rollproof.config import EnvSettings
from rollproof.envhost.process import HostProcess
from rollproof.episode import ToolCall
from rollproof.errors import ConfigError, EpisodeError, RunError, describe_problems

Ask = Callable[..., Awaitable[Any]]
"""Sends a session's request: a method of the host, and its arguments by name."""


@dataclass(frozen=True)
class Task:
    id: str
    data: dict[str, Any]


@dataclass(frozen=True)
class ToolResult:
    value: Any
    failed: bool
    """The agent made a mistake, and `value` is the message for it."""


class Session:
    """One episode's state in the environment."""

    def __init__(self, ask: Ask, instructions: str, prompt: str, tools: list[dict[str, Any]]) -> None:
        self._ask = ask
        self.instructions, self.prompt, self.tools = instructions, prompt, tools
        self.done = False

    async def use(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        answer = await self._ask("use", name=name, arguments=arguments)
        self.done = self.done or answer["done"]
        return ToolResult(answer["value"], answer["failed"])

    async def respond(self, reply: str) -> str | None:
        """The user's next message, or None if the episode is over."""
        answer: str | None = await self._ask("respond", reply=reply)
        return answer

    async def solution(self) -> list[ToolCall | str] | None:
        steps = await self._ask("solution")
        return None if steps is None else [step["text"] if "text" in step else ToolCall(**step) for step in steps]

    async def score(self) -> tuple[float, dict[str, float]]:
        score = await self._ask("score")
        if not math.isfinite(score["reward"]):
            raise EpisodeError(f"The environment's reward is {score['reward']}, which is not a finite number.")
        return score["reward"], score["metrics"]


class Environment:
    def __init__(self, settings: EnvSettings, python: Path, log: Path) -> None:
        self._settings, self._python, self._log = settings, python, log
        self._process: HostProcess | None = None
        self._starting = asyncio.Lock()
        self._numbers = itertools.count()
        # The environment declares these as it loads, which the first call of `tasks` or `session` waits for.
        self.provenance: dict[str, str] = {}
        self.reward_range = (0.0, 1.0)
        self.stochastic = False

    async def check_options(self) -> None:
        """Raise `ConfigError` for bad `env.args`, without loading the environment's data."""
        try:
            await self._configure()
        finally:
            await self.close()

    async def tasks(self, split: Literal["train", "eval"], count: int, seed: int) -> list[Task]:
        found = await self._essential(await self._running(), "tasks", split=split, count=count, seed=seed)
        if not found:
            raise ConfigError(f"env={self._settings.name} has no {split} tasks with these env.args.")
        return [Task(**task) for task in found[:count]]

    @contextlib.asynccontextmanager
    async def session(self, task: Task, wrap: Callable[[Ask], Ask] = lambda ask: ask) -> AsyncIterator[Session]:
        """`wrap` sees every request of the session, and its answer."""
        process, number = await self._running(), next(self._numbers)

        @wrap
        def ask(method: str, **arguments: Any) -> Awaitable[Any]:
            return process.request(method, self._settings.call_seconds, session=number, **arguments)

        try:
            yield Session(ask, **await ask("start", data=task.data))
        finally:
            process.send("forget", session=number)

    async def end_abandoned_calls(self) -> None:
        """Between stages. A tool that outlived its episode's time would otherwise count as a hang in the next one."""
        if self._process and self._process.busy:
            await self.close()

    async def close(self) -> None:
        """Stop the process. A later request starts a fresh one."""
        if self._process:
            await self._process.stop()

    async def _running(self) -> HostProcess:
        async with self._starting:
            if self._process is None or self._process.ended:
                await self.close()
                declared = await self._essential(await self._configure(), "load")
                self.provenance, self.stochastic = declared["provenance"], declared["stochastic"]
                self.reward_range = tuple(declared["reward_range"])
            assert self._process
            return self._process

    async def _configure(self) -> HostProcess:
        process = self._process = await HostProcess.spawn(self._python, self._log)
        answer = await self._essential(process, "configure", entry=self._settings.entry, args=self._settings.args)
        if answer["problems"]:
            raise ConfigError(
                describe_problems(answer["problems"], [f"env.args.{key}" for key in answer["keys"]], "env.args")
            )
        return process

    async def _essential(self, process: HostProcess, method: str, **arguments: Any) -> Any:
        """A request without which no episode can run."""
        try:
            return await process.request(method, self._settings.load_seconds, **arguments)
        except EpisodeError as error:
            raise RunError(f"env={self._settings.name} failed before its episodes could start:\n{error}") from None
