"""What holds under both real sandboxes, driven by scripted replies."""

import pytest

from tests.harness.repls import outputs, playing
from tests.scripted import ScriptedEngine, block, call, play_all, said, words


@pytest.fixture(params=["monty", pytest.param("cpython", marks=pytest.mark.servers)])
def repl(request):
    return request.param


@pytest.fixture
def rlm(play, repl):
    return playing(play, repl)


async def test_state_persists_and_output_and_the_last_expression_come_back(rlm):
    codes = ["x = [1, 'é']", "print('é'); x  # comment", "(task[:4] +\n '!')", "None", "class A: pass\nA() and 0"]
    assert await outputs(rlm, *codes) == ["(no output)", "é\n[1, 'é']", "Hell!", "(no output)", "0"]


async def test_tools_are_functions_with_or_without_await(rlm):
    codes = [
        "add(1)['total']",
        "(await add(amount=2))['total']",
        "f = echo\nf('a', times=2)",
        "[echo(c) for c in 'xy']",
    ]
    assert await outputs(rlm, *codes) == ["1", "3", "aa", "['x', 'y']"]


async def test_the_system_prompt_lists_the_functions(rlm):
    (system,) = said(await rlm(["Done."]), "system")
    assert "echo(text: str, times: int = 1)  # Repeat a text." in system and "rlm_batch(" in system


async def test_mistakes_raise_in_the_code_and_the_repl_survives(rlm):
    caught = "try:\n  await add(-1)\nexcept ValueError as error:\n  print(error)"
    shown = await outputs(rlm, "x = 5", caught, "add(1, 2)", "echo({1})", "print('a'); 1 / 0", "def (", "nope()", "x")
    assert shown[1] == "Only upwards." and shown[-1] == "5"
    starts = [
        "ValueError: add() takes",
        "ValueError: Arguments must be JSON",
        "a\nZeroDivisionError",
        "SyntaxError",
        "NameError",
    ]
    assert all(text.startswith(start) for text, start in zip(shown[2:-1], starts, strict=True)), shown


async def test_a_tool_that_ends_the_episode_stops_the_code(rlm):
    episode = await rlm([block("add(1)\nfinish()\nadd(10)")])
    assert (episode.metrics["total"], said(episode, "tool"), episode.truncated) == (1, ["Finished."], False)


async def test_a_broken_tool_is_an_error_that_the_code_cannot_catch(rlm):
    episode = await rlm([block("try:\n  fault('raise')\nexcept BaseException:\n  pass")], {"kind": "faults"})
    assert episode.reward is None and "the tool is broken" in episode.error


async def test_a_template_with_tools_gets_the_one_python_tool(rlm, qwen):
    replies = [call("python", code="add(2)"), call("add", amount=1), call("python"), block("add(5)")]
    episode = await rlm(replies, renderer=qwen)
    assert [tool["name"] for tool in episode.tools] == ["python"]
    assert (episode.metrics, episode.counts["parse_errors"]) == ({"total": 2, "replies": 1}, 2)


@pytest.mark.parametrize(
    "code, error",
    [
        ("while True: pass", "TimeoutError"),
        ("x = 'a' * 10**10", "MemoryError"),
        ("x = []\nwhile True: x.append('a' * 10**6 + str(len(x)))", "MemoryError"),
        ("while True: print('a' * 10000)", "MemoryError"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\nx", "Error"),
        ("x = [1]\nfor _ in range(60): x = [x, x]\necho(x)", "Error"),
        ("def f(): f()\nf()", "RecursionError"),
    ],
)
async def test_time_memory_and_output_are_limited_and_the_episode_goes_on(rlm, code, error):
    first, second = await outputs(
        rlm, code, "task", harness={"code_seconds": 1, "code_memory_mb": 32, "observation_chars": 400}
    )
    assert error in first and len(first) < 500
    assert second == "Hello."


async def test_sub_agents_are_fresh_branches_of_the_same_episode(rlm, renderer):
    def reply(prompt):
        last = prompt.rsplit("<|im_start|>user\n", 1)[1].partition("<|im_end|>")[0]
        return {
            "Hello.": block("x = 1\n[rlm('first'), *rlm_batch(['second', 'third'])]"),
            "first": block("x"),
            "second": block("add(3)\nrlm('deeper')"),
            "third": block("task"),
        }.get(last if prompt.count("<|im_start|>user") == 1 else None, f"Saw {last}")

    episode = await rlm(engine := ScriptedEngine(reply, renderer), engine={"concurrency": 1})
    assert said(episode, "tool") == [
        str([f"Saw NameError: name '{name}' is not defined" for name in ("x", "rlm")] + ["Saw third"])
    ]
    assert (episode.counts["sub_agents"], episode.metrics["total"], len(episode.tokens)) == (3, 3, 8)
    assert sum(made.parent is None for made in episode.calls) == 4
    recorded = [episode.ids(index)[: made.prompt_tokens] for index, made in enumerate(episode.calls)]
    assert sorted(recorded) == sorted(request.prompt_ids for request in engine.requests)


async def test_nested_agents_do_not_wait_for_each_others_workers(toybox, renderer, repl):
    def reply(prompt):
        return "Done." if prompt.count("<|im_start|>user") > 1 else block("rlm_batch(['a', 'b'])")

    options = {"harness": {"name": "rlm", "repl": repl, "depth": 2}, "environment": toybox, "renderer": renderer}
    episodes = await play_all(reply, [{}] * 6, **options)
    assert [(episode.counts["sub_agents"], episode.truncated) for episode in episodes] == [(6, False)] * 6


async def test_sub_agents_share_the_budgets_and_the_flag(rlm):
    endless = await rlm([block("while True: rlm_batch(['a'] * 3)"), *["Hi."] * 9], limits={"turns": 5})
    assert (endless.causes, endless.reward) == (["turns"], 1.0) and len(endless.calls) <= 5
    cut = await rlm([block("rlm('a')"), words(99), "Done."], {}, sampling={"max_tokens": 30})
    assert (cut.causes, said(cut, "assistant")[-1]) == (["generation"], "Done.")


async def test_a_sub_agents_full_window_does_not_end_its_parent(rlm):
    options = {"limits": {"context_tokens": 600}, "sampling": {"max_tokens": 50}}
    episode = await rlm([block("rlm('word ' * 1000)"), "Done."], **options)
    assert (episode.causes, episode.metrics["replies"]) == (["context"], 1)
    assert "window is full" in said(episode, "tool")[0]


async def test_near_the_windows_end_the_history_becomes_a_summary_and_the_repl_survives(rlm, renderer):
    engine = ScriptedEngine([block("x = 7\n'word ' * 300"), "I set x.", block("x"), "Done."], renderer)
    episode = await rlm(engine, limits={"context_tokens": 600}, sampling={"max_tokens": 50})
    asked, resumed = (renderer.decode(request.prompt_ids) for request in engine.requests[1:3])
    assert "Summarise" in asked and "word word" in asked
    assert "Hello." in resumed and "I set x." in resumed and "word word" not in resumed
    assert (said(episode, "tool")[-1], episode.counts["compactions"], episode.truncated) == ("7", 1, False)
    assert len(episode.tokens) == 4


async def test_a_summary_does_not_swallow_a_question_that_is_still_open(rlm, renderer):
    engine = ScriptedEngine([words(40), "I said words.", "Four."], renderer)
    options = {"limits": {"context_tokens": 600}, "sampling": {"max_tokens": 50}, "harness": {"compact_at": 0.2}}
    await rlm(engine, {"user": ["What is 2 + 2?"]}, **options)
    assert "What is 2 + 2?" in renderer.decode(engine.requests[2].prompt_ids)


async def test_a_summary_keeps_the_request_that_the_code_was_for(rlm, renderer):
    engine = ScriptedEngine(["Hi.", block("'word ' * 300"), "I printed words.", "Four."], renderer)
    await rlm(engine, {"user": ["What is 2 + 2?"]}, limits={"context_tokens": 500}, sampling={"max_tokens": 50})
    resumed = renderer.decode(engine.requests[3].prompt_ids)
    assert "What is 2 + 2?" in resumed and "word word" not in resumed


async def test_calls_in_flight_are_recorded_when_a_sibling_runs_out_of_turns(rlm, renderer):
    engine = ScriptedEngine([block("rlm_batch(['a'] * 6)"), *[words(99)] * 5], renderer, delay=0.05)
    episode = await rlm(engine, {}, limits={"turns": 6}, sampling={"max_tokens": 30})
    assert (len(episode.calls), set(episode.causes)) == (6, {"turns", "generation"})


async def test_deeply_nested_arguments_are_the_codes_own_error(rlm):
    code = "a = []\nfor _ in range(990):\n  a = [a]\n  if _ > 900:\n    try: echo(a)\n    except ValueError: pass\n'ok'"
    assert await outputs(rlm, code) == ["ok"]


async def test_a_json_tool_call_is_not_taken_for_the_answer(rlm):
    episode = await rlm([call("add", amount=1), "Done."])
    assert (episode.counts["parse_errors"], episode.metrics) == (1, {"total": 0, "replies": 1})


async def test_random_numbers_follow_the_episodes_seed(rlm):
    code = "import random\nrandom.random()"
    first = await outputs(rlm, code, code)
    assert first[0] != first[1] and await outputs(rlm, code, code) == first


async def test_past_a_limit_the_repl_is_new_and_the_model_is_told(rlm):
    episode = await rlm(
        [*map(block, ["x = 1", "print('a'); echo('b' * 2**20)", "x", "len(echo('\"' * 500_000))"]), "."]
    )
    _, stopped, gone, allowed = said(episode, "tool")
    assert stopped.startswith("a\nError: a call's arguments are over") and stopped.endswith("its variables are gone.")
    assert (gone[:9], allowed, episode.counts["code_errors"]) == ("NameError", "500000", 2)


async def test_waiting_for_a_sub_agent_is_not_the_codes_time(rlm, renderer):
    engine = ScriptedEngine([block("rlm('a')"), "Hi.", "Done."], renderer, delay=0.7)
    assert said(await rlm(engine, harness={"code_seconds": 0.5}), "tool") == ["Hi."]
