"""The rollout loop in this process, with the environment in its own."""

import contextlib
from collections.abc import AsyncIterator

from benchmarks.commands import scratch
from rollproof import pins
from rollproof.config import Settings
from rollproof.engine.interface import Engine
from rollproof.envhost.client import Environment
from rollproof.episode import TrainEpisode
from rollproof.harness.default import DefaultHarness
from rollproof.rollout.policy import Policy
from rollproof.rollout.renderer import Renderer
from rollproof.rollout.runner import Runner, Stage


@contextlib.asynccontextmanager
async def runner_for(settings: Settings, engine: Engine, renderer: Renderer) -> AsyncIterator[Runner]:
    python = pins.install(pins.resolve(settings.env)).python
    environment = Environment(settings.env, python, scratch() / "environment.log")
    try:
        policy = Policy(engine, settings.engine.concurrency)
        yield Runner(environment, DefaultHarness(settings.harness), policy, renderer, settings.limits)
    finally:
        await environment.close()


async def play(runner: Runner, settings: Settings, tasks: int, attempts: int) -> list[TrainEpisode]:
    episodes: list[TrainEpisode] = []
    stage = Stage("train", 1, await runner.environment.tasks("train", tasks, 0), attempts, settings.sampling, "seed")
    await runner.run(stage, TrainEpisode, episodes.append)
    if error := next((episode.error for episode in episodes if episode.error), None):
        raise SystemExit(error)
    return episodes
