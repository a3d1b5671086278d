"""One episode: a shell in a container, then the task's tests."""

import contextlib
from typing import Annotated

from pydantic import Field

from envkit import Score, Session, ToolCall, ToolError, tool
from terminal_bench import verifier
from terminal_bench.catalogue import matches
from terminal_bench.container import Container
from terminal_bench.folder import TaskFolder
from terminal_bench.machine import Machine
from terminal_bench.shell import Shell
from terminal_bench.solution import solution_commands
from terminal_bench.variables import exports

LONGEST_SECONDS = 24 * 3600
LONGEST_COMMAND = 2**20


class Terminal(Session):
    instructions = (
        "You work in a Linux container, through the `shell` tool. Nobody will answer questions. "
        "When the task is done, reply without a tool call: tests then check the container."
    )

    def __init__(
        self, machine: Machine, folder: TaskFolder, container: Container, workdir: str, held: contextlib.AsyncExitStack
    ) -> None:
        self._machine, self._folder, self._container, self._workdir = machine, folder, container, workdir
        self.prompt, self.seconds = folder.instruction, folder.config.agent.timeout_sec
        self._shell = Shell(container, folder.config.agent.user, machine.prelude(folder, workdir))
        self._held = held
        held.push_async_callback(self._shell.close)
        self._solution: list[str] = []

    @tool
    async def shell(self, command: str, timeout: Annotated[float, Field(gt=0)] | None = None) -> str:
        """Run a bash command and return its output. The directory, variables and functions persist between calls.
        There is no stdin and no terminal. End a command with & to leave it running. `timeout` is in seconds."""
        if "\0" in command or len(command) > LONGEST_COMMAND:
            raise ToolError(f"A command can hold no NUL, and at most {LONGEST_COMMAND} characters.")
        options = self._machine.options
        if command in self._solution[:1]:  # only after solution(), which no model's episode calls
            await self._container.check("mkdir -p -m 777 /solution")  # the agent's user may not be able to
            command = exports(self._folder.config.solution.env, options) + command
        return await self._shell.run(command, min(timeout or options.command_seconds, LONGEST_SECONDS))

    def solution(self) -> list[ToolCall] | None:
        self._solution = solution_commands(self._folder.path / "solution") or []
        timeout = self.seconds or LONGEST_SECONDS
        return [ToolCall("shell", {"command": command, "timeout": timeout}) for command in self._solution] or None

    async def score(self) -> Score:
        folder, config, options = self._folder, self._folder.config, self._machine.options
        await self._shell.leave()
        same_network = config.network(config.agent) == config.network(config.verifier)
        async with contextlib.AsyncExitStack() as stack:
            container = self._container
            if same_network and matches(folder.name, options.unisolated):
                await verifier.clear(container, self._workdir)
            elif not (same_network and await verifier.clear_if_alone(container, self._workdir)):
                container = await stack.enter_async_context(self._machine.copy(container, folder))
                await verifier.clear(container, self._workdir)
            variables = exports(config.environment.env | config.verifier.env, options)
            score, log = await verifier.verify(container, folder, self._workdir, variables)
        isolated = container is not self._container
        if self._solution and self._shell.commands and score.reward < 1:
            print(f"The solution of {folder.name} earned {score.reward:g}. Its tests ended with:\n{log}")
            if isolated and same_network:
                print(f"It left processes running. If its tests must see them, set env.args.unisolated={folder.name}")
        return Score(score.reward, {"command_timeouts": self._shell.timeouts, "isolated": isolated} | score.metrics)

    async def close(self) -> None:
        await self._held.aclose()
