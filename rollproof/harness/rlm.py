"""The recursive language model: one `python` tool, in which the environment's tools and sub-agents are functions."""

import contextlib
import functools
import re
import textwrap
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from pydantic_monty import AsyncMonty

from rollproof.concurrency import together
from rollproof.config import HarnessSettings, Settings
from rollproof.episode import Message, ToolCall
from rollproof.harness import rlm_prompts
from rollproof.harness.agent import COUNTERS, Agent, as_text
from rollproof.harness.repl import Function, RaiseInSandboxError, Repl, StopCodeError
from rollproof.rollout.budget import BudgetSpentError
from rollproof.rollout.play import Play
from rollproof.rollout.recorder import Reply
from rollproof.rollout.tool_calls import CUT_OFF, write_tool_call

BATCH_PROMPTS = 256
OWN_NAMES = ("task", "rlm", "rlm_batch", "print", "_")
"""What the REPL itself defines or calls, so no tool can have one of these names."""
_BLOCK = re.compile(r"```(?:python3?|py)[ \t]*\r?\n(.*?)(```[ \t\r]*$|\Z)", re.DOTALL | re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class RlmHarness:
    settings: HarnessSettings
    pool: AsyncMonty
    context_tokens: int
    fenced: bool
    """The model writes Python blocks, because its template has no tool calls."""
    counters: tuple[str, ...] = (*COUNTERS, "code_errors", "sub_agents", "compactions")

    async def run(self, play: Play) -> None:
        agent = ReplAgent(self, play, "main", play.session.prompt, depth=0)
        async with contextlib.aclosing(agent.repl):
            await agent.converse()

    def write(self, call: ToolCall) -> str:
        code = f"{call.name}({', '.join(f'{name}={value!r}' for name, value in call.arguments.items())})"
        return f"```python\n{code}\n```" if self.fenced else write_tool_call(ToolCall("python", {"code": code}))


@contextlib.asynccontextmanager
async def open_rlm(settings: Settings, fenced: bool) -> AsyncIterator[RlmHarness]:
    # An agent keeps its worker while it waits for sub-agents, so a pool that could run dry would deadlock. Each REPL
    # takes a turn to open, which bounds their number. Workers start as they are needed.
    workers = settings.engine.concurrency * settings.limits.turns
    async with AsyncMonty(max_processes=workers) as pool:
        yield RlmHarness(settings.harness, pool, settings.limits.context_tokens, fenced)


class ReplAgent(Agent):
    def __init__(self, harness: RlmHarness, play: Play, name: str, task: str, depth: int) -> None:
        session, may_delegate = play.session, depth < harness.settings.depth
        instructions = "" if depth else session.instructions
        system = rlm_prompts.system_prompt(instructions, session.tools, may_delegate, harness.fenced)
        super().__init__(play, harness.settings, name, system, [] if harness.fenced else [rlm_prompts.PYTHON_TOOL])
        self._harness, self._task, self._depth, self._sub_agents = harness, task, depth, 0
        functions: dict[str, Function] = {"rlm": self._rlm, "rlm_batch": self._rlm_batch} if may_delegate else {}
        functions |= {tool["name"]: functools.partial(self._use, tool) for tool in session.tools}
        self.repl = Repl(harness.pool, harness.settings, functions, {"task": task}, f"{play.recorder.seed}/{name}")

    def calls_in(self, reply: Reply) -> tuple[ToolCall, ...]:
        if not self._harness.fenced:
            return reply.message.tool_calls
        blocks = _BLOCK.findall(reply.answer)
        if not blocks and "<tool_call>" in reply.answer:
            return (ToolCall(problem="Write code in a ```python block, not as a tool call."),)
        return tuple(
            ToolCall(problem=CUT_OFF)
            if reply.cut and not closing
            else ToolCall("python", {"code": textwrap.dedent(code)})
            for code, closing in blocks
        )

    async def perform(self, call: ToolCall) -> str:
        if call.name != "python" or not isinstance(code := call.arguments.get("code"), str):
            self.play.counts["parse_errors"] += 1
            return "Error: the only tool is python(code). Call the other functions from its code."
        outcome = await self.repl.run(code)
        self.play.counts["code_errors"] += outcome.failed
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
