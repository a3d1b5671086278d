"""An environment as the rest of rollproof sees it. A crash or a hang costs only the episodes in flight."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rollproof.config import EnvSettings, JudgeSettings
from rollproof.envhost.process import HostProcess
from rollproof.envhost.variables import Needs
from rollproof.episode import Cause, ToolCall
from rollproof.errors import ConfigError, EpisodeError, RunError, describe_problems
from rollproof.judge import Judge
from rollproof.judge.docket import Docket

Ask = Callable[..., Awaitable[Any]]
"""Sends a session's request: a method of the host, and its arguments by name."""

CLOSE_SECONDS = 30
"""How long an episode waits for its session to close."""


@dataclass(frozen=True)
class Task:
    id: str
    data: dict[str, Any]


@dataclass(frozen=True)
class ToolResult:
    value: Any
    failed: bool
    """The agent made a mistake, and `value` is the message for it."""


@dataclass(frozen=True)
class Ending:
    """How a session's own loop ended."""

    turns: int
    """The model calls that it counts as the agent's."""
    spent: Cause | None
    """A budget of its own that ran out."""


class Session:
    """One episode's state in the environment."""

    def __init__(
        self,
        ask: Ask,
        instructions: str,
        prompt: str,
        tools: list[dict[str, Any]],
        seconds: float | None = None,
        own_loop: bool = False,
        call_seconds: float | None = None,
    ) -> None:
        self._ask = ask
        self.instructions, self.prompt, self.tools = instructions, prompt, tools
        self.seconds = seconds
        """The task's own time limit for the agent."""
        self.done = False
        self.own_loop = own_loop
        """It calls the model itself, and takes `drive` in place of `use` and `respond`."""
        self.call_seconds = call_seconds
        """How long it may be silent before it counts as hung."""

    async def drive(self, url: str, secret: str) -> Ending:
        """Each request is short, so that a long episode is not taken for a hang and a hang is still seen."""
        await self._ask("begin", url=url, secret=secret)
        while (ending := await self._ask("follow")) is None:
            pass
        return Ending(**ending)

    async def halt(self) -> None:
        await self._ask("halt")

    async def validate(self) -> bool | None:
        """The verdict of the task's own check, if it has one. Only for a session with its own loop."""
        valid: bool | None = await self._ask("validate")
        return valid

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
    def __init__(self, settings: EnvSettings, python: Path, log: Path, judge: Judge | None = None) -> None:
        """`judge` is for an environment that declares one. The caller closes it."""
        self._settings, self._python, self._log = settings, python, log
        self._judge, self._judged = judge or Judge(JudgeSettings()), False
        self._dockets: dict[int, Docket] = {}
        self._process: HostProcess | None = None
        self._starting = asyncio.Lock()
        self._numbers = itertools.count()
        self._needs = Needs()
        self._unredacted: dict[str, dict[str, Any]] = {}
        """By id, the data of tasks that hold a secret. It goes back to the environment, and nowhere else."""
        self._closing: set[asyncio.Future[Any]] = set()
        # The environment declares these as it loads, which the first call of `tasks` or `session` waits for.
        self.provenance: dict[str, str] = {}
        self.skipped: dict[str, str] = {}
        self._call_seconds = settings.call_seconds
        self.reward_range = (0.0, 1.0)
        self.stochastic = False

    async def check_options(self) -> None:
        """Raise `ConfigError` for bad `env.args`, a missing secret or judge, without loading the environment's data."""
        try:
            await self._configure()
        finally:
            await self.close()

    async def tasks(self, split: Literal["train", "eval"], count: int, seed: int) -> list[Task]:
        process = await self._running()
        found = await self._essential(process, "tasks", redacted=False, split=split, count=count, seed=seed)
        if not found:
            raise ConfigError(f"env={self._settings.name} has no {split} tasks with these env.args.")
        tasks = [Task(task["id"], process.redactor.redact(task["data"])) for task in found[:count]]
        for task, original in zip(tasks, found, strict=False):
            if process.redactor.has_redacted(task.data):
                self._unredacted[task.id] = original["data"]
        return tasks

    @contextlib.asynccontextmanager
    async def session(self, task: Task, wrap: Callable[[Ask], Ask] = lambda ask: ask) -> AsyncIterator[Session]:
        """`wrap` sees every request of the session, and its answer."""
        process, number = await self._running(), next(self._numbers)
        if task.id not in self._unredacted and process.redactor.has_redacted(task.data):
            raise EpisodeError(f"Task {task.id} was stored without its secret, and the environment has not listed it.")
        docket = self._dockets[number] = Docket(self._judge if self._judged else None)

        @wrap
        async def ask(method: str, **arguments: Any) -> Any:
            if method == "start":  # below `wrap`, which must see no secret
                arguments = {"data": self._unredacted.get(task.id, task.data)}
            elif method == "score":
                await docket.settle()
            try:
                answer = await process.request(method, self._call_seconds, session=number, **arguments)
            except EpisodeError:
                docket.raise_failure()
                raise
            docket.raise_failure()
            if method == "score":
                await docket.settle()
                answer["metrics"] |= docket.metrics()
            return answer

        try:
            yield Session(ask, **await ask("start", data=task.data), call_seconds=self._call_seconds)
        finally:
            del self._dockets[number]
            closed = process.send("close", session=number)
            waiting = asyncio.create_task(asyncio.wait([closed], timeout=CLOSE_SECONDS))
            self._closing.add(waiting)
            waiting.add_done_callback(self._closing.discard)
            await asyncio.shield(waiting)

    async def end_abandoned_calls(self) -> None:
        """Between stages. A tool that outlived its episode's time would otherwise count as a hang in the next one."""
        if self._process and self._process.busy:
            await self.close()

    async def close(self) -> None:
        """Stop the process. A later request starts a fresh one."""
        if process := self._process:
            try:
                if self._closing:  # of episodes that were cancelled a second time, while they waited for this
                    await asyncio.wait(self._closing)
            finally:
                await process.stop()

    async def _running(self) -> HostProcess:
        async with self._starting:
            if self._process is None or self._process.ended:
                await self.close()
                try:
                    declared = await self._essential(await self._configure(), "load")
                except BaseException:  # the next request must not take a process that never loaded for a ready one
                    await self.close()
                    raise
                self.provenance, self.stochastic = declared["provenance"], declared["stochastic"]
                self.reward_range = tuple(declared["reward_range"])
                self.skipped = declared["skipped"]
                self._call_seconds = max(self._settings.call_seconds, declared["call_seconds"] or 0)
            assert self._process
            return self._process

    async def _configure(self) -> HostProcess:
        process = self._process = await HostProcess.spawn(self._python, self._log, self._needs, self._ask_judge)
        answer = await self._essential(process, "configure", entry=self._settings.entry, args=self._settings.args)
        if answer["problems"]:
            raise ConfigError(
                describe_problems(answer["problems"], [f"env.args.{key}" for key in answer["keys"]], "env.args")
            )
        needs, self._judged = Needs(**answer["needs"]), answer["uses_judge"]
        needs.check(self._settings)
        if self._judged:
            self._judge.check(self._settings.name)
        if self._needs == Needs() and needs.any_set:
            # A second start, since a module may read them as it is imported.
            self._needs = needs
            await process.stop()
            return await self._configure()
        return process

    def _ask_judge(self, session: int, **request: Any) -> asyncio.Future[dict[str, str]]:
        return (self._dockets.get(session) or Docket(None)).submit(**request)  # a closed session gets no verdict

    async def _essential(self, process: HostProcess, method: str, **arguments: Any) -> Any:
        """A request without which no episode can run."""
        try:
            return await process.request(method, self._settings.load_seconds, **arguments)
        except EpisodeError as error:
            raise RunError(f"env={self._settings.name} failed before its episodes could start:\n{error}") from None
