"""A scripted engine, to steer the real harnesses, recorder and environment host into an edge case."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from rollproof.config import EnvSettings, Settings
from rollproof.engine.interface import SampledText, SampledTokens
from rollproof.envhost.client import Task
from rollproof.episode import TrainEpisode
from rollproof.harness.default import DefaultHarness
from rollproof.harness.rlm import open_rlm
from rollproof.rollout.policy import Policy
from rollproof.rollout.runner import Runner, Stage

TOYBOX = EnvSettings(name="toybox", entry="toybox:Toybox", path=str(Path(__file__).with_name("toybox")))


@dataclass
class Unended:
    """A reply that a stop string ended, so without an end-of-turn id."""

    text: str


class ScriptedEngine:
    """A reply is text, ids, `Unended` or an exception. `replies` is a list, or a function of the prompt's text."""

    def __init__(self, replies, renderer, delay=0.0):
        self.replies, self.renderer, self.delay = replies if callable(replies) else list(replies), renderer, delay
        self.requests, self.modes = [], []

    async def sample(self, request):
        self.modes.append("sample")
        return await self._generate(request)

    async def complete(self, request):
        self.modes.append("complete")
        sampled = await self._generate(request)
        text = self.renderer.decode([token for token in sampled.ids if token not in request.stop_ids])
        return SampledText(text, len(sampled.ids), sampled.finish)

    async def _generate(self, request):
        self.requests.append(request)
        reply = (
            self.replies(self.renderer.decode(request.prompt_ids)) if callable(self.replies) else self.replies.pop(0)
        )
        await asyncio.sleep(self.delay)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Unended):
            whole = self.renderer.encode(reply.text)
        else:
            whole = [*(self.renderer.encode(reply) if isinstance(reply, str) else reply), self.renderer.end_of_turn]
        ids = whole[: request.max_tokens]
        return SampledTokens(ids, [-1.0] * len(ids), "stop" if ids == whole else "length")


def call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def block(code):
    return f"```python\n{code}\n```"


def words(count):
    """Text of exactly this many tokens."""
    return "word" + " word" * (count - 1)


def said(episode, role, agent="main"):
    return [node.message.content for node in episode.messages if (node.message.role, node.agent) == (role, agent)]


async def play_all(
    replies, tasks, *, environment, renderer, mode=TrainEpisode, attempts=1, reference=False, **sections
):
    settings = Settings.model_validate({"env": TOYBOX, **sections})
    engine = replies if isinstance(replies, ScriptedEngine) else ScriptedEngine(replies, renderer)
    tasks = [task if isinstance(task, Task) else Task(str(index), task) for index, task in enumerate(tasks)]
    episodes = []
    async with contextlib.AsyncExitStack() as stack:
        harness = DefaultHarness(settings.harness)
        if settings.harness.name == "rlm":
            harness = await stack.enter_async_context(open_rlm(settings, fenced=not renderer.native_tools))
        runner = Runner(environment, harness, Policy(engine, settings.engine.concurrency), renderer, settings.limits)
        await runner.run(
            Stage("train", 1, tasks, attempts, settings.sampling, "seed", reference), mode, episodes.append
        )
    return sorted(episodes, key=lambda episode: episode.episode_id)


async def play(replies, task=None, **options):
    (episode,) = await play_all(replies, [task or {}], **options)
    return episode
