"""The recursive language model: one `python` tool, in which the environment's tools and sub-agents are functions."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_monty import AsyncMonty

from rollproof.concurrency import together
from rollproof.config import HarnessSettings, Settings
from rollproof.episode import Message, ToolCall
from rollproof.harness import rlm_prompts
from rollproof.harness.agent import COUNTERS, Agent, as_text
from rollproof.harness.cpython import CPythonRepl, working_command
from rollproof.harness.monty import MontyRepl
from rollproof.harness.repl import Function, RaiseInSandboxError, Repl, Scope, StopCodeError
from rollproof.paths import expand
from rollproof.rollout.budget import BudgetSpentError
from rollproof.rollout.play import Play
from rollproof.rollout.recorder import Reply
from rollproof.rollout.tool_calls import parse_code_blocks, write_tool_call

BATCH_PROMPTS = 256
OWN_NAMES = ("task", "rlm", "rlm_batch", "print", "_")
"""What the REPL itself defines or calls, so no tool can have one of these names."""


@dataclass(frozen=True)
class RlmHarness:
    settings: HarnessSettings
    new_repl: Callable[[Scope], Repl]
    context_tokens: int
    fenced: bool
    """The model writes Python blocks, because its template has no tool calls."""

    @property
    def counters(self) -> tuple[str, ...]:
        refusals = ("monty_refusals",) if self.settings.repl == "monty" else ()
        return (*COUNTERS, "code_errors", *refusals, "sub_agents", "compactions")

    async def run(self, play: Play) -> None:
        agent = ReplAgent(self, play, "main", play.session.prompt, depth=0)
        async with contextlib.aclosing(agent.repl):
            await agent.converse()

    def write(self, call: ToolCall) -> str:
        code = f"{call.name}({', '.join(f'{name}={value!r}' for name, value in call.arguments.items())})"
        return f"```python\n{code}\n```" if self.fenced else write_tool_call(ToolCall("python", {"code": code}))


@contextlib.asynccontextmanager
async def open_rlm(settings: Settings, fenced: bool) -> AsyncIterator[RlmHarness]:
    async with _repls(settings) as new_repl:
        yield RlmHarness(settings.harness, new_repl, settings.limits.context_tokens, fenced)


@contextlib.asynccontextmanager
async def _repls(settings: Settings) -> AsyncIterator[Callable[[Scope], Repl]]:
    if settings.harness.repl == "cpython":
        private = [expand(folder) for folder in (settings.run.dir, settings.env.path) if folder]
        yield functools.partial(CPythonRepl, await working_command(private), settings.harness)
        return
    # An agent keeps its worker while it waits for sub-agents, so a pool that could run dry would deadlock. Each REPL
    # takes a turn to open, which bounds their number. Workers start as they are needed.
    async with AsyncMonty(max_processes=settings.engine.concurrency * settings.limits.turns) as pool:
        yield functools.partial(MontyRepl, pool, settings.harness)


class ReplAgent(Agent):
    def __init__(self, harness: RlmHarness, play: Play, name: str, task: str, depth: int) -> None:
        session, may_delegate = play.session, depth < harness.settings.depth
        instructions = "" if depth else session.instructions
        system = rlm_prompts.system_prompt(instructions, session.tools, may_delegate, harness.fenced)
        super().__init__(play, harness.settings, name, system, [] if harness.fenced else [rlm_prompts.PYTHON_TOOL])
        self._harness, self._task, self._depth, self._sub_agents = harness, task, depth, 0
        functions: dict[str, Function] = {"rlm": self._rlm, "rlm_batch": self._rlm_batch} if may_delegate else {}
        functions |= {tool["name"]: functools.partial(self._use, tool) for tool in session.tools}
        self.repl = harness.new_repl(Scope(functions, {"task": task}, f"{play.recorder.seed}/{name}"))

    def calls_in(self, reply: Reply) -> tuple[ToolCall, ...]:
        return parse_code_blocks(reply.answer, reply.cut) if self._harness.fenced else reply.message.tool_calls

    async def perform(self, call: ToolCall) -> str:
        if call.name != "python" or not isinstance(code := call.arguments.get("code"), str):
            self.play.counts["parse_errors"] += 1
            return "Error: the only tool is python(code). Call the other functions from its code."
        outcome = await self.repl.run(code)
        self.play.counts["code_errors"] += outcome.failed
        if outcome.refused:
            self.play.counts["monty_refusals"] += 1
        return outcome.output or "(no output)"

    async def ask(self) -> Reply:
        if self._nearly_full():
            await self._compact()
        return await super().ask()

    def _nearly_full(self) -> bool:
        share = self.settings.compact_at
        if share is None or len(self.messages) <= 2:  # the system prompt and the task are all that would be left
            return False
        return (
            self.play.recorder.prompt_tokens(self.messages, self.tools, self.name)
            >= share * self._harness.context_tokens
        )

    async def _compact(self) -> None:
        unanswered = [] if self.request == self._task else [self.request]
        self.messages.append(Message("user", rlm_prompts.SUMMARISE))
        summary = await super().ask()
        fresh = "\n\n".join([rlm_prompts.after_summary(self._task, summary.answer), *unanswered])
        self.messages = [self.messages[0], Message("user", fresh)]
        self.play.counts["compactions"] += 1

    async def _use(self, tool: dict[str, Any], /, *arguments: Any, **named: Any) -> Any:
        parameters = list(tool["parameters"]["properties"])
        positional = dict(zip(parameters, arguments, strict=False))
        if len(arguments) > len(parameters) or positional.keys() & named.keys():
            raise RaiseInSandboxError(
                f"{tool['name']}() takes each of these once: {', '.join(parameters) or 'nothing'}"
            )
        if self.play.session.done:  # another agent ended the episode
            raise StopCodeError
        result = await self.play.use(tool["name"], positional | named)
        if self.play.session.done:
            raise StopCodeError(as_text(result.value))
        if result.failed:
            raise RaiseInSandboxError(result.value)
        return result.value

    async def _rlm(self, /, *arguments: Any, **named: Any) -> str:
        match [*arguments, *named.values()]:
            case [str(prompt)]:
                return (await self._delegate([prompt]))[0]
        raise RaiseInSandboxError("rlm() takes one string")

    async def _rlm_batch(self, /, *arguments: Any, **named: Any) -> list[str]:
        match [*arguments, *named.values()]:
            case [list(prompts)] if len(prompts) <= BATCH_PROMPTS and all(isinstance(p, str) for p in prompts):
                return await self._delegate(prompts)
        raise RaiseInSandboxError(f"rlm_batch() takes one list of at most {BATCH_PROMPTS} strings")

    async def _delegate(self, prompts: list[str]) -> list[str]:
        outcomes = await together(self._sub_agent(prompt) for prompt in prompts)
        for outcome in outcomes:
            if isinstance(outcome, BudgetSpentError):
                raise outcome
        if self.play.session.done:
            raise StopCodeError
        return list(map(str, outcomes))

    async def _sub_agent(self, prompt: str) -> str | BudgetSpentError:
        """A spent budget is returned, not raised, so that its siblings' calls in flight finish and are recorded."""
        self._sub_agents += 1
        self.play.counts["sub_agents"] += 1
        agent = ReplAgent(self._harness, self.play, f"{self.name}.{self._sub_agents}", prompt, self._depth + 1)
        try:
            async with contextlib.aclosing(agent.repl):
                return await agent.answer(prompt) or ""
        except BudgetSpentError as spent:
            # A window is each agent's own. The other budgets are the episode's.
            return "Error: the sub-agent's context window is full." if spent.cause == "context" else spent
