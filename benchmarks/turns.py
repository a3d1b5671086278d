"""What a turn costs the platform, early and late in an episode."""

import asyncio
import gc
import importlib.metadata
import time
from statistics import median

from transformers import AutoTokenizer

from benchmarks.commands import DRILL
from benchmarks.playing import play, runner_for
from benchmarks.workloads import MODEL
from flows.launch.compose import compose
from rollproof.engine.interface import Request, SampledTokens
from rollproof.episode import ToolCall
from rollproof.rollout.reference import ReferenceEngine
from rollproof.rollout.renderer import Renderer
from rollproof.rollout.tool_calls import write_tool_call

ALL_TURNS, PAIRS = 3200, 5


class Caller(ReferenceEngine):
    """It calls the tool until the episode's turns run out."""

    def __init__(self, renderer: Renderer) -> None:
        self._ids = [*renderer.encode(write_tool_call(ToolCall("successor", {"number": 1}))), renderer.end_of_turn]

    async def sample(self, request: Request) -> SampledTokens:
        return SampledTokens(self._ids, [0.0] * len(self._ids), "stop", request.prompt_ids)


def turn_cost_growth() -> float:
    """A turn's time in episodes of 200 turns over that in episodes of 20, in train mode, under the worse template."""
    qwen = importlib.metadata.distribution("trl").locate_file("trl/chat_templates/qwen3.jinja").read_text()
    tokenizer, ratios = AutoTokenizer.from_pretrained(MODEL), []
    for name, template in {"SmolLM2": tokenizer.chat_template, "Qwen3": qwen}.items():
        tokenizer.chat_template = template
        seconds = [asyncio.run(_turn_seconds(Renderer(tokenizer, [], {}), turns)) for turns in (20, 200) * PAIRS]
        short, long = median(seconds[::2]), median(seconds[1::2])
        print(f"{name}'s template: {short * 1000:.2f} ms a turn in 20 turns, {long * 1000:.2f} ms in 200")
        ratios.append(long / short)
    return max(ratios)


async def _turn_seconds(renderer: Renderer, turns: int) -> float:
    limits = [f"limits.turns={turns}", f"limits.tool_calls={turns}", "limits.context_tokens=100000"]
    settings = compose(["hardware=cpu", *DRILL, *limits, "engine.concurrency=8"])
    async with runner_for(settings, Caller(renderer), renderer) as runner:
        await play(runner, settings, 1, 1)
        gc.collect()
        gc.freeze()  # as each command does
        started = time.perf_counter()
        episodes = await play(runner, settings, ALL_TURNS // turns, 1)
        return (time.perf_counter() - started) / sum(len(episode.calls) for episode in episodes)
