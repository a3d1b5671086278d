import asyncio

from rollproof.config import LimitSettings, SamplingSettings, Settings
from rollproof.envhost.client import Task
from rollproof.episode import EvalEpisode
from rollproof.harness.default import DefaultHarness
from rollproof.rollout.policy import Policy
from rollproof.rollout.runner import Runner, Stage
from tests.scripted import TOYBOX, ScriptedEngine, play_all, said


class SlowToLoad(ScriptedEngine):
    """Answers with the weights that it has."""

    def __init__(self, renderer):
        super().__init__(lambda _: self.weights, renderer, delay=0.01)
        self.weights = "0"

    async def load_weights(self, weights):
        self.weights = "half loaded"
        await asyncio.sleep(0.3)
        self.weights = weights


async def evaluate(toybox, renderer, policy, turns):
    runner, episodes = (
        Runner(toybox, DefaultHarness(Settings(env=TOYBOX).harness), policy, renderer, LimitSettings()),
        [],
    )
    stage = Stage("eval", 1, [Task("t", {"user": ["More."] * (turns - 1)})], 6, SamplingSettings(), "")
    await runner.run(stage, EvalEpisode, episodes.append)
    return [
        (made.version, episode.messages[made.message].message.content) for episode in episodes for made in episode.calls
    ]


async def test_an_eval_that_starts_while_weights_load_runs_on_the_new_ones(toybox, renderer):
    policy = Policy(SlowToLoad(renderer), 4)
    await toybox.tasks("eval", 1, 0)
    _, calls = await asyncio.gather(policy.sync("1", 1), evaluate(toybox, renderer, policy, turns=1))
    assert calls == [(1, "1")] * 6


async def test_every_call_carries_the_version_that_it_ran_on(toybox, renderer):
    policy = Policy(engine := SlowToLoad(renderer), 4)
    running = asyncio.create_task(evaluate(toybox, renderer, policy, turns=5))
    while not engine.requests:
        await asyncio.sleep(0.001)
    await policy.sync("1", 1)
    assert set(await running) == {(0, "0"), (1, "1")}


async def test_no_two_calls_share_a_seed_and_a_rerun_repeats_them(toybox, renderer):
    async def seeds():
        engine = ScriptedEngine(lambda _: "Hi.", renderer)
        episodes = await play_all(engine, [{"user": ["More."]}] * 2, attempts=3, environment=toybox, renderer=renderer)
        assert [said(episode, "assistant") for episode in episodes] == [["Hi.", "Hi."]] * 6
        return {request.seed for request in engine.requests}

    assert len(first := await seeds()) == 12
    assert await seeds() == first
