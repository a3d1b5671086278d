"""The plain tool loop: the model calls the environment's tools one message at a time.

An environment that brings its own loop runs that instead.
"""

from rollproof.config import HarnessSettings
from rollproof.episode import ToolCall
from rollproof.harness.agent import COUNTERS, Agent, as_text
from rollproof.harness.own_loop import run_own_loop
from rollproof.rollout.play import Play
from rollproof.rollout.tool_calls import write_tool_call


class ToolAgent(Agent):
    async def perform(self, call: ToolCall) -> str:
        result = await self.play.use(call.name, call.arguments)
        return f"Error: {result.value}" if result.failed else as_text(result.value)


class DefaultHarness:
    counters: tuple[str, ...] = COUNTERS

    def __init__(self, settings: HarnessSettings) -> None:
        self._settings = settings

    async def run(self, play: Play) -> None:
        if play.session.own_loop:
            await run_own_loop(play, self._settings)
        else:
            await ToolAgent(play, self._settings, "main", play.session.instructions, play.session.tools).converse()

    def write(self, call: ToolCall) -> str:
        return write_tool_call(call)
