import pytest

from rollproof.engine.interface import PromptTooLongError
from rollproof.episode import EvalEpisode, TrainEpisode
from rollproof.report.metrics import episode_metrics
from rollproof.train.advantages import assign_advantages
from tests.scripted import ScriptedEngine, block, call, play_all, said, words

TOOLS = {"kind": "tools"}


async def test_one_cut_turn_of_three_is_one_flag(play):
    episode = await play(["One.", words(20), "Three."], {"user": ["a", "b"]}, sampling={"max_tokens": 8})
    assert (episode.truncated, episode.truncation_cause, episode.reward) == (True, "generation", 1.0)
    assert [made.finish for made in episode.calls] == ["stop", "length", "stop"]
    metrics = episode_metrics([episode])
    assert (metrics["truncated"], metrics["truncated/generation"], metrics["truncated_calls"]) == (1, 1, 1 / 3)


@pytest.mark.parametrize("ending", ["stop", "length"])
@pytest.mark.parametrize("turns", [1, 2])
@pytest.mark.parametrize("mode", [TrainEpisode, EvalEpisode])
@pytest.mark.parametrize("penalty, penalised", [(0.0, 0.0), (0.5, 0.5), (-0.5, -0.5)])
async def test_only_length_endings_are_flagged_and_penalised(play, ending, turns, mode, penalty, penalised):
    # The reply that stops does so on its very last allowed token.
    replies = ["Hi."] * (turns - 1) + [words(7 if ending == "stop" else 8)]
    options = {"sampling": {"max_tokens": 8}, "train": {"truncation_penalty": penalty}}
    episode = await play(replies, {"user": ["More."] * (turns - 1)}, mode=mode, **options)
    assert (episode.truncated, len(episode.calls), episode.reward) == (ending == "length", turns, 1.0)
    assign_advantages([episode], penalty, ["generation", "context"])
    assert episode.train_reward == (penalised if ending == "length" else 1.0)


@pytest.mark.parametrize("returned", [56, 100])
async def test_an_observation_that_fills_the_window_truncates_by_context(play, returned):
    reply = call("echo", text=" word", times=returned)
    sized = await play([reply, "Done."], TOOLS)
    used = sized.calls[0].prompt_tokens + sized.calls[0].response_tokens
    episode = await play([reply], TOOLS, limits={"context_tokens": used + 56}, sampling={"max_tokens": 56})
    assert (episode.causes, episode.reward, episode.error, len(episode.calls)) == (["context"], 1.0, None, 1)
    assert said(episode, "tool") == [" word" * returned]


@pytest.mark.parametrize("room, causes, turns", [(0, ["context"], 1), (1, ["context"], 2), (3, [], 2)])
async def test_the_windows_edge(play, room, causes, turns):
    replies, task = ["One.", words(2)], {"user": ["More."]}
    window = (await play(replies, task)).calls[1].prompt_tokens + room
    episode = await play(replies, task, limits={"context_tokens": window}, sampling={"max_tokens": 8})
    assert (episode.causes, len(episode.calls)) == (causes, turns)


async def test_an_engine_that_refuses_the_prompt_as_too_long_truncates_by_context(play):
    episode = await play(["One.", PromptTooLongError()], {"user": ["More."]}, mode=EvalEpisode)
    assert (episode.truncation_cause, episode.reward, episode.error) == ("context", 1.0, None)


@pytest.mark.parametrize("last, cause", [("Done.", None), (call("finish"), None), (call("add", amount=1), "turns")])
async def test_ending_by_itself_on_the_last_turn_is_not_truncation(play, last, cause):
    episode = await play([call("add", amount=1), last], TOOLS, limits={"turns": 2})
    assert (episode.truncation_cause, episode.reward) == (cause, 1.0)


@pytest.mark.parametrize("calls, cause", [(2, None), (3, "tool_calls")])
@pytest.mark.parametrize("harness", ["default", "rlm"])
async def test_each_tool_call_counts_and_none_past_the_budget_runs(play, harness, calls, cause):
    code = f"for _ in range({calls}):\n  try: add(1)\n  except BaseException: pass"
    reply = call("add", amount=1) * calls if harness == "default" else block(code)
    episode = await play([reply, "Done."], TOOLS, limits={"tool_calls": 2}, harness={"name": harness})
    assert (episode.truncation_cause, episode.metrics["total"]) == (cause, 2)


async def test_the_first_cause_is_the_one_recorded(play):
    episode = await play([words(20)] * 2, TOOLS, limits={"turns": 2}, sampling={"max_tokens": 8})
    assert (episode.truncation_cause, episode.causes) == ("generation", ["generation", "turns"])


@pytest.mark.parametrize("harness", ["default", "rlm"])
async def test_a_cut_reply_runs_its_finished_calls_only_and_the_episode_goes_on(play, renderer, harness):
    first, second = (call("add", amount=n) if harness == "default" else block(f"add({n})") for n in (1, 10))
    unclosed = second.removesuffix("</tool_call>").removesuffix("```")
    limit = len(renderer.encode(f"{first}\n{unclosed}"))
    episode = await play(
        [f"{first}\n{second}", "Done."], TOOLS, sampling={"max_tokens": limit}, harness={"name": harness}
    )
    assert (episode.metrics["total"], episode.causes, episode.counts["parse_errors"]) == (1, ["generation"], 0)
    assert "cut off" in said(episode, "tool")[1]
    assert said(episode, "assistant")[-1] == "Done."


async def test_a_reply_cut_before_its_call_is_not_taken_as_the_answer(play):
    episode = await play([words(99), call("finish")], TOOLS, sampling={"max_tokens": 40})
    assert (episode.metrics["replies"], said(episode, "tool")) == (0, ["Finished."])


async def test_a_clipped_observation_is_counted_and_is_not_truncation(play):
    episode = await play([call("echo", text="ab", times=500), "Done."], TOOLS, harness={"observation_chars": 100})
    assert (episode.truncated, episode.counts["clipped_observations"]) == (False, 1)
    assert said(episode, "tool") == [f"{'ab' * 25}\n[900 characters left out]\n{'ab' * 25}"]


async def test_time_ends_an_episode_in_a_model_call_or_a_tool_and_it_is_scored(play, renderer):
    slow_model = await play(ScriptedEngine(["Hi."], renderer, delay=600), limits={"seconds": 0.2})
    slow_tool = await play([call("fault", kind="slow")], {"kind": "faults"}, limits={"seconds": 0.2})
    for episode in (slow_model, slow_tool):
        assert (episode.causes, episode.reward, episode.error) == (["time"], 1.0, None)


async def test_waiting_for_a_turn_to_start_is_not_time(toybox, renderer):
    engine = ScriptedEngine(["Hi."] * 12, renderer, delay=0.1)
    options = {"limits": {"seconds": 0.8}, "engine": {"concurrency": 1}}
    episodes = await play_all(engine, [{}] * 12, environment=toybox, renderer=renderer, **options)
    assert [episode.causes for episode in episodes] == [[]] * 12


async def test_waiting_for_the_engine_is_not_time(play, renderer):
    engine = ScriptedEngine([block("rlm_batch(['x'] * 16)"), *["Hi."] * 17], renderer, delay=0.1)
    options = {"limits": {"seconds": 1.2}, "engine": {"concurrency": 1}, "harness": {"name": "rlm"}}
    episode = await play(engine, **options)
    assert (episode.causes, len(episode.calls)) == ([], 18)
