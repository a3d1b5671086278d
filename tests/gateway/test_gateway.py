"""The official client against the gateway, in front of the real recorder."""

import asyncio
import contextlib
import json

import aiohttp
import openai
import pytest

from rollproof.config import HarnessSettings, LimitSettings, SamplingSettings
from rollproof.envhost.client import Ending
from rollproof.episode import EvalEpisode, TrainEpisode
from rollproof.errors import EpisodeError
from rollproof.harness.own_loop import run_own_loop
from rollproof.rollout.budget import Budget
from rollproof.rollout.play import Play
from rollproof.rollout.policy import Policy
from rollproof.rollout.recorder import Recorder
from tests.scripted import ScriptedEngine, call, words

HI = [{"role": "user", "content": "Hi"}]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


class Program:
    """A session whose loop is a function of an OpenAI client."""

    def __init__(self, loop, turns, call_seconds):
        self.loop, self.turns, self.call_seconds, self.halted = loop, turns, call_seconds, False

    async def drive(self, url, secret):
        self.url, self.secret = url, secret

        async def run():
            async with openai.AsyncOpenAI(base_url=url, api_key=secret, max_retries=0) as client:
                await self.loop(client)

        self.task = asyncio.create_task(run())
        await asyncio.wait([self.task])
        return Ending(self.turns, None)

    async def halt(self):
        self.halted = True


@pytest.fixture
def drive(renderer):
    async def drive(
        loop, replies, *, mode=TrainEpisode, renderer=renderer, own_turns=99, silent=60, inline=False, **limits
    ):
        episode = mode(episode_id="e", task_id="t", stage="train", step=1, group=0)
        episode.counts = dict.fromkeys(("tool_calls", "parse_errors"), 0.0)
        engine = replies if isinstance(replies, ScriptedEngine) else ScriptedEngine(replies, renderer)
        sampling, program = SamplingSettings(max_tokens=64), Program(loop, own_turns, silent)
        budget = Budget(episode, LimitSettings(**limits), sampling.max_tokens)
        recorder = Recorder(episode, budget, Policy(engine, 4), renderer, sampling, "seed")
        try:
            async with budget.running():
                play = Play(program, recorder, episode.counts, budget)
                await run_own_loop(play, HarnessSettings(inline_reasoning=inline))
        finally:
            await program.task
        return episode, engine, program

    return drive


async def ask(client, messages=HI, stream=False, **fields):
    if not stream:
        return await client.chat.completions.create(model="m", messages=messages, **fields)
    usage = {"include_usage": True}
    async with client.chat.completions.stream(model="m", messages=messages, stream_options=usage, **fields) as events:
        return await events.get_final_completion()


async def generate(client, ids):
    body = {"model": "m", "token_ids": ids, "sampling_params": {"temperature": 2, "logprobs": 1}}
    url = str(client.base_url).replace("/v1/", "/inference/v1/generate")
    return (await client.post(url, body=body, cast_to=object))["choices"][0]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_respelled_reply_extends_the_sampled_ids(drive, renderer, stream):
    written = '<think>\nhm\n</think>\n Sure \n<tool_call>{"arguments":{"b":1,  "a":"é"},"name":"add"}</tool_call>'
    sampled = [token for letter in written[:10] for token in renderer.encode(letter)]  # not as the text tokenises
    sampled += renderer.encode(written[10:])

    async def loop(client):
        first = await ask(client, tools=TOOLS, stream=stream, temperature=0, max_tokens=1, stop=["S"])
        (choice,), (given,) = first.choices, first.choices[0].message.tool_calls
        assert (choice.finish_reason, choice.message.content, choice.message.reasoning_content) == (
            ("tool_calls", "Sure", "hm")
        )
        assert first.usage.completion_tokens == len(sampled) + 1
        function = {"name": "add", "arguments": json.dumps(json.loads(given.function.arguments), sort_keys=True)}
        back = {"role": "assistant", "content": [{"type": "text", "text": "Sure\n"}]}
        back["tool_calls"] = [{"id": "other", "type": "function", "function": function}]
        result = {"role": "tool", "tool_call_id": "other", "content": "3"}
        assert (await ask(client, [*HI, back, result], stream, tools=TOOLS)).choices[0].message.content == "Three"

    episode, engine, _ = await drive(loop, [sampled, "Three"])
    first = episode.ids(0)
    assert engine.requests[1].prompt_ids[: len(first)] == first != renderer.encode(renderer.decode(first))
    assert [(each.parent, each.forked) for each in episode.calls] == [(None, False), (0, False)]
    assert episode.counts == {"tool_calls": 1, "parse_errors": 0, "forks": 0}
    assert {(each.temperature, each.max_tokens, each.stop_strings) for each in engine.requests} == {(0.8, 64, ())}


async def test_a_rewritten_reply_is_a_fork_and_is_not_trained(drive, renderer):
    async def loop(client):
        await ask(client)
        await ask(client, [*HI, {"role": "assistant", "content": "Edited"}, *HI])

    episode, _, _ = await drive(loop, ["Hello", "Again"])
    assert episode.counts["forks"] == 1 and episode.calls[1].parent is None
    assert "Edited" in renderer.decode(episode.tokens[1].prompt_ids)


async def test_broken_and_cut_calls_stay_text(drive):
    async def loop(client):
        broken, cut = [(await ask(client, tools=TOOLS)).choices[0] for _ in range(2)]
        assert (broken.message.content, len(broken.message.tool_calls)) == ("<tool_call>{</tool_call>", 1)
        assert (cut.finish_reason, cut.message.tool_calls) == ("length", None)

    episode, _, _ = await drive(loop, [f"<tool_call>{{</tool_call>{call('add')}", call("add", a=words(80))])
    assert (episode.causes, episode.counts["parse_errors"], episode.counts["tool_calls"]) == (["generation"], 1, 1)


async def test_reasoning_can_stay_in_the_text(drive):
    async def loop(client):
        assert (await ask(client)).choices[0].message.content == "<think>a</think> b"

    await drive(loop, ["<think>a</think> b"], inline=True)


@pytest.mark.parametrize(
    ("limits", "cause", "calls"),
    [({"turns": 2}, "turns", 2), ({"tool_calls": 1}, "tool_calls", 2), ({"context_tokens": 8}, "context", 0)],
)
async def test_a_budget_halts_the_program_and_then_refuses_it(drive, limits, cause, calls):
    async def loop(client):
        with pytest.raises(openai.BadRequestError) as refused:
            while True:
                await ask(client, tools=TOOLS)
        assert refused.value.code == "context_length_exceeded"

    episode, _, program = await drive(loop, lambda _: call("add"), **limits)
    assert (episode.causes, len(episode.calls), program.halted) == ([cause], calls, True)


async def test_ending_on_the_last_turn_is_no_truncation(drive):
    episode, _, program = await drive(ask, ["Hello"], mode=EvalEpisode, turns=1)
    assert not episode.truncated and not program.halted


async def test_a_retry_is_one_call_and_a_repeat_is_two(drive, renderer):
    async def loop(client):
        retry, key = {"X-Stainless-Retry-Count": "1"}, {"Idempotency-Key": "k"}
        answers = [await ask(client, extra_headers=headers) for headers in ({}, retry, {}, key, key)]
        assert [answer.choices[0].message.content for answer in answers] == ["a", "a", "b", "c", "c"]

    episode, _, _ = await drive(loop, ["a", "b", "c"])
    assert len(episode.calls) == 3


async def test_a_client_that_gave_up_waiting_gets_the_same_reply(drive, renderer):
    engine = ScriptedEngine(["a"], renderer, delay=1)

    async def loop(client):
        first = asyncio.create_task(ask(client))
        while not engine.requests:
            await asyncio.sleep(0.01)
        first.cancel()
        await asyncio.wait([first])
        assert (await ask(client)).choices[0].message.content == "a"

    episode, _, _ = await drive(loop, engine)
    assert len(episode.calls) == 1


async def test_only_its_own_secret_opens_an_episode_and_only_while_it_lasts(drive):
    async def loop(client):
        with pytest.raises(openai.AuthenticationError):
            await ask(client.with_options(api_key="another"))

    episode, _, program = await drive(loop, [])
    assert not episode.calls and program.url.startswith("http://127.0.0.1:")
    with pytest.raises(aiohttp.ClientConnectionError):
        async with aiohttp.request("POST", f"{program.url}/chat/completions", headers={"X-Api-Key": program.secret}):
            pass


PICTURE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        (lambda client: ask(client, PICTURE), "image_url"),
        (lambda client: ask(client, n=2), "n=2"),
        (lambda client: ask(client, []), "messages"),
        (lambda client: client.responses.create(model="m", input="Hi"), "/v1/responses"),
        (lambda client: generate(client, [10**9]), "token id 1000000000"),
    ],
)
async def test_what_cannot_be_recorded_is_an_error_even_if_swallowed(drive, request_, named):
    async def loop(client):
        with contextlib.suppress(openai.APIStatusError):
            await request_(client)

    with pytest.raises(EpisodeError, match=named):
        await drive(loop, [])


async def test_calls_that_are_not_the_agents_turns_are_an_error(drive):
    with pytest.raises(EpisodeError, match="only 0 were the agent's turns"):
        await drive(ask, ["Yes"], own_turns=0)


async def test_a_silent_program_is_a_hang(drive):
    with pytest.raises(EpisodeError, match="neither called the model nor ended"):
        await drive(lambda _: asyncio.sleep(0.5), [], silent=0.01)


async def test_the_token_route_takes_ids_as_they_are(drive, renderer):
    async def loop(client):
        first = await generate(client, [5, 600, 700])
        assert first["token_ids"] == [800, 900, renderer.end_of_turn] and first["finish_reason"] == "stop"
        assert first["logprobs"]["content"][0] == {"token": "token_id:800", "logprob": -1.0}
        await generate(client, [5, 600, 700, *first["token_ids"], 650])

    episode, engine, _ = await drive(loop, [[800, 900], [850]])
    assert episode.ids(1) == [5, 600, 700, 800, 900, renderer.end_of_turn, 650, 850, renderer.end_of_turn]
    assert (episode.tokens[1].prompt_ids, episode.counts["forks"], engine.requests[0].temperature) == ([650], 0, 0.8)
