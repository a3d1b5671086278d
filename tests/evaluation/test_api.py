"""`engine=api` through the real recorder, harnesses and environment, against a server on loopback."""

import asyncio
import contextlib
import email.utils
import time

import pytest
import tenacity
from aiohttp import web

from rollproof.config import Settings
from rollproof.engine import chat_api
from rollproof.engine.api import ApiEngine
from rollproof.envhost.client import Task
from rollproof.episode import EvalEpisode, ToolCall
from rollproof.errors import ConfigError, RunError
from rollproof.harness.default import DefaultHarness
from rollproof.harness.rlm import open_rlm
from rollproof.report.metrics import episode_metrics
from rollproof.rollout.policy import Policy
from rollproof.rollout.runner import Runner, Stage
from rollproof.store.files import read_episodes, write_episodes
from rollproof.transcript import turn_at
from tests.api_server import api_server, refusal, reply
from tests.scripted import TOYBOX, block, call, said

KEY = "sk-test-0123456789abcdef"
TOOLS = {"kind": "tools"}


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(chat_api, "_BACKOFF", tenacity.wait_none())


def settings_for(server, engine=(), **sections):
    engine = {"name": "api", "base_url": server.url, **dict(engine)}
    fixed = {"flow": "evaluate", "env": TOYBOX, "train": {"steps": 0}, "model": {"name": "scripted"}}
    return Settings.model_validate({**fixed, "engine": engine, **sections})


@pytest.fixture
def ask(toybox):
    """Plays a task, with the server's answers given as a list or a function. Returns the episodes and the server."""

    async def play(answers, task=None, attempts=1, key=None, **sections):
        episodes = []
        async with contextlib.AsyncExitStack() as stack:
            server = stack.enter_context(api_server(answers if callable(answers) else lambda _: answers.pop(0), key))
            settings = settings_for(server, **sections)
            stack.push_async_callback((engine := ApiEngine(settings)).close)
            harness = DefaultHarness(settings.harness)
            if settings.harness.name == "rlm":
                harness = await stack.enter_async_context(open_rlm(settings, fenced=not engine.native_tools))
            runner = Runner(toybox, harness, Policy(engine, settings.engine.concurrency), None, settings.limits)
            stage = Stage("eval", 0, [Task("task", task or {})], attempts, settings.sampling, "seed")
            await runner.run(stage, EvalEpisode, episodes.append)
        return episodes[0] if attempts == 1 else episodes, server

    return play


async def test_a_conversation_goes_out_as_text_and_is_stored_whole(ask, tmp_path):
    first = reply("I will add.", ("add", {"amount": 2}), ("echo", {"text": "é</tool_call>"}), reasoning_content="Hm.")
    first["choices"][0]["message"]["tool_calls"][0]["extra_content"] = {"signature": "abc"}
    first["usage"] |= {"completion_tokens_details": {"reasoning_tokens": 3}}
    episode, server = await ask([first, reply("Done.", usage=(40, 2))], TOOLS, engine={"args": {"top_k": 1}})

    assert all(
        set(body) == {"model", "messages", "tools", "max_tokens", "temperature", "seed", "top_k"}
        for body in server.requests
    )
    _, echoed, added, repeated = server.requests[1]["messages"]
    assert (echoed["content"], echoed["reasoning_content"]) == ("I will add.", "Hm.")
    assert echoed["tool_calls"][0]["extra_content"] == {"signature": "abc"}
    assert added == {"role": "tool", "tool_call_id": "call_0", "content": '{"total": 2}'}
    assert (repeated["tool_call_id"], repeated["content"]) == ("call_1", "é</tool_call>")

    write_episodes(tmp_path / "a.parquet", [episode])
    (stored,) = read_episodes(tmp_path)
    turn = turn_at(stored, 1)
    assert stored == episode and (turn.reasoning, turn.narration) == ("Hm.", "I will add.")
    assert turn.calls == (ToolCall("add", {"amount": 2}), ToolCall("echo", {"text": "é</tool_call>"}))
    assert (stored.response_tokens, stored.prompt_tokens, stored.calls[0].reasoning_tokens) == (7, 50, 3)
    assert (stored.reward, stored.metrics["total"], stored.truncated) == (1, 2, False)


@pytest.mark.parametrize("usage", [None, (0, 0)])
async def test_lengths_are_null_where_the_api_gives_none(ask, tmp_path, usage):
    episode, _ = await ask([reply("Hello", usage=usage, finish="length")])
    write_episodes(tmp_path / "a.parquet", [episode])
    (stored,) = read_episodes(tmp_path)
    assert (stored.response_tokens, stored.calls[0].response_tokens, stored.causes) == (None, None, ["generation"])
    assert not [name for name in episode_metrics([stored]) if name.startswith("response_tokens")]


async def test_reasoning_that_only_the_total_counts_is_part_of_the_response(ask):
    answer = reply("", finish="length", usage=(10, 2))
    answer["usage"]["total_tokens"] = 522
    episode, _ = await ask([answer])
    assert (episode.response_tokens, episode.causes) == (512, ["generation"])


@pytest.mark.parametrize(
    "words",
    [
        "This model's maximum context length is 256 tokens. However, your messages resulted in 300 tokens.",
        "prompt is too long: 300 tokens > 256 maximum",
        "The input token count (300) exceeds the maximum number of tokens allowed (256).",
        "the request exceeds the available context size, try increasing it",
        "This model's maximum prompt length is 256 but the request contains 300 tokens.",
        "Range of input length should be [1, 256]",
    ],
)
async def test_a_prompt_refused_as_too_long_is_truncation_by_context_and_is_scored(ask, words):
    episode, server = await ask([reply(None, ("echo", {"text": "a"})), refusal(400, words)], TOOLS)
    assert (episode.causes, episode.reward, episode.error, len(server.requests)) == (["context"], 1, None, 2)


@pytest.mark.parametrize(
    "answer",
    [
        lambda: refusal(400, "Could not finish the message because max_tokens or model output limit was reached."),
        lambda: {"choices": [{"finish_reason": "length"}]},
    ],
)
async def test_reasoning_that_takes_the_whole_cap_is_truncation_and_no_error(ask, answer):
    episode, server = await ask([answer()])
    assert (episode.causes, episode.error, len(server.requests)) == (["generation"], None, 1)


@pytest.mark.parametrize("prompt", [256, 300])
async def test_our_own_window_holds_though_the_apis_is_larger(ask, prompt):
    answers = [
        reply(None, ("echo", {"text": "a"}), usage=(195, 5)),
        reply(None, ("add", {"amount": 1}), usage=(prompt, 5)),
    ]
    episode, _ = await ask(answers, TOOLS, limits={"context_tokens": 256}, sampling={"max_tokens": 40})
    assert (episode.causes, episode.reward, episode.metrics["total"]) == (["context"], 1, 0)


async def test_a_window_with_no_room_for_the_whole_cap_gives_what_it_has(ask):
    refused = refusal(400, "maximum context length is 256 tokens, but you requested 512 output tokens")
    episode, server = await ask([refused, reply("Some", finish="length", usage=(200, 56))])
    assert (episode.causes, episode.error, "max_tokens" in server.requests[1]) == (["context"], None, False)


@pytest.mark.parametrize("finish", ["length", "tool_calls"])
async def test_a_cut_call_is_flagged_and_never_run_though_the_server_closed_its_json(ask, finish):
    cut = reply(None, ("add", {"amount": 1}), ("add", {"amount": 10}), finish=finish, usage=(10, 512))
    episode, _ = await ask([cut, "Done."], TOOLS)
    assert (episode.causes, episode.metrics["total"], episode.counts["parse_errors"]) == (["generation"], 1, 0)


async def test_broken_arguments_are_a_counted_parse_error_that_the_server_does_not_get_back(ask):
    episode, server = await ask([reply(None, ("add", '{"amount": 1')), "Done."], TOOLS)
    assert episode.counts["parse_errors"] == 1 and "not valid JSON" in said(episode, "tool")[0]
    assert server.requests[1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert '{"amount": 1' in said(episode, "assistant")[0]


@pytest.mark.parametrize(
    "harness, native, first",
    [
        ("default", True, call("add", amount=3)),
        ("default", False, f"<think>{call('add', amount=5)}</think>{call('add', amount=3)}"),
        ("rlm", True, reply(None, ("python", {"code": "add(3)"}))),
        ("rlm", False, block("add(3)")),
    ],
)
async def test_tools_work_with_and_without_the_servers_help(ask, harness, native, first):
    episode, server = await ask([first, "Done."], TOOLS, harness={"name": harness}, engine={"native_tools": native})
    opening = server.requests[0]
    assert episode.metrics["total"] == 3 and ("tools" in opening) == native
    assert native or "add" in opening["messages"][0]["content"]


async def test_rlm_compacts_by_the_apis_count(ask):
    answers = [reply(None, ("python", {"code": "x = 1"}), usage=(800, 5)), "A summary.", "Done."]
    episode, server = await ask(answers, TOOLS, harness={"name": "rlm"}, limits={"context_tokens": 1000})
    assert episode.counts["compactions"] == 1 and len(server.requests[2]["messages"]) == 2


async def test_a_reasoning_model_gets_the_fields_that_it_takes(ask):
    def model(body):
        if "max_tokens" in body:
            return refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in body:
            return refusal(400, "Unsupported value: 'temperature' does not support 0.8 with this model.")
        return reply([{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Hi"}])

    episodes, server = await ask(model, attempts=3, engine={"concurrency": 1})
    assert [said(episode, "assistant") for episode in episodes] == [["<think>\nHm.\n</think>\n\nHi"]] * 3
    assert len(server.requests) == 5 and server.requests[-1]["max_completion_tokens"] == 512


@pytest.mark.parametrize("header", [lambda: "1", lambda: email.utils.formatdate(time.time() + 2, usegmt=True)])
async def test_a_retry_waits_as_told_and_the_wait_is_not_the_episodes_time(ask, monkeypatch, header):
    pauses, pause = [], chat_api._pause
    monkeypatch.setattr(chat_api, "_pause", lambda state: pauses.append(pause(state)) or 3 * (len(pauses) == 1))
    answers = [
        refusal(429, "Slow down.", **{"Retry-After": header()}),
        refusal(503, "Busy."),
        {"error": "upstream"},
        "Hi",
    ]
    episode, _ = await ask(answers, limits={"seconds": 2.5})
    assert (episode.error, episode.truncated, len(episode.calls)) == (None, False, 1)
    assert 0 < pauses[0] <= 2 and pauses[1:] == [0, 0]


@pytest.mark.parametrize(
    "answer, tries, words",
    [
        (lambda: refusal(500, "Broken."), 3, "500"),
        (lambda: web.Response(text="<html>"), 3, "no chat completion"),
        (lambda: refusal(429, "Tomorrow.", **{"Retry-After": "86400"}), 1, "429"),
        (lambda: refusal(400, "Bad request."), 1, "400"),
        (lambda: refusal(500, "Context size has been exceeded."), 3, "500"),
        (lambda: refusal(413, "Too large on tokens per minute: rate_limit_exceeded"), 1, "413"),
        (lambda: reply("", finish="content_filter"), 1, "content_filter"),
        (lambda: {"choices": [{"finish_reason": "content_filter: RECITATION"}]}, 1, "RECITATION"),
        (lambda: reply(finish="function_call_filter: MALFORMED_FUNCTION_CALL"), 1, "MALFORMED"),
        (lambda: {"choices": [{"finish_reason": "stop", "text": "Hi"}]}, 3, "no chat completion"),
    ],
)
async def test_a_failed_request_is_an_error_and_not_a_reward(ask, answer, tries, words):
    episode, server = await ask(lambda _: answer(), engine={"retries": 2})
    assert episode.reward is None and words in episode.error and len(server.requests) == tries


async def test_a_server_without_tools_ends_the_run_and_names_the_setting(ask):
    words = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
    with pytest.raises(ConfigError, match=r"engine\.native_tools=false"):
        await ask([refusal(400, words)], TOOLS)


async def test_the_greeting_drops_a_deprecated_field_and_finds_refused_stop_strings():
    def model(body):
        if "temperature" in body:
            return refusal(400, "`temperature` is deprecated for this model.")
        return refusal(400, "Unsupported parameter: 'stop'") if "stop" in body else "OK"

    with api_server(model, greets=False) as server:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback((engine := ApiEngine(settings_for(server, sampling={"stop": ["."]}))).close)
            with pytest.raises(ConfigError, match="'stop'"):
                await engine.greet()


async def test_an_outage_that_lasts_or_an_empty_account_ends_the_run(ask):
    with pytest.raises(RunError, match="50 calls in a row"):
        await ask(lambda _: refusal(503, "Down."), attempts=500, engine={"retries": 0})
    with pytest.raises(RunError, match="no credit"):
        await ask([refusal(429, "insufficient_quota")])


async def test_concurrency_is_bounded_for_sub_agents_too(ask):
    async def model(body):
        await asyncio.sleep(0.02)
        if body["messages"][-1]["content"] == "Hello.":
            return reply(None, ("python", {"code": "rlm_batch(['a', 'b', 'c', 'd'])"}))
        return "Done."

    episodes, server = await ask(model, attempts=4, harness={"name": "rlm"}, engine={"concurrency": 3})
    assert server.most_in_flight == 3 and [len(episode.calls) for episode in episodes] == [6] * 4


async def test_a_wrong_key_or_model_fails_at_the_greeting_and_the_key_is_never_shown(ask, monkeypatch):
    monkeypatch.setenv("THE_KEY", KEY)
    for answer, options, words in [
        ("Hi", {"key": "another"}, "refused the key"),
        (refusal(404, f"No such model for {KEY}"), {"greets": False}, "the model's name, scripted"),
        (refusal(400, f"Unknown field, {KEY}"), {"greets": False}, "even a short request"),
    ]:
        with api_server(lambda _, answer=answer: answer, **options) as server:
            async with contextlib.AsyncExitStack() as stack:
                engine = ApiEngine(settings_for(server, {"api_key_env": "THE_KEY"}))
                stack.push_async_callback(engine.close)
                with pytest.raises(ConfigError, match=words) as raised:
                    await engine.greet()
        assert KEY not in str(raised.value) and len(server.requests) <= 1
    episode, _ = await ask([f"Your key is {KEY}"], key=KEY, engine={"api_key_env": "THE_KEY"})
    assert said(episode, "assistant") == ["Your key is <key>"]
