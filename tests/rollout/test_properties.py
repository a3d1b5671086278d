"""Seeded properties of tool-call parsing and of truncation accounting."""

import asyncio
import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rollproof.envhost.client import Environment
from rollproof.episode import CAUSES, EvalEpisode, ToolCall, TrainEpisode
from rollproof.report.metrics import episode_metrics
from rollproof.rollout.tool_calls import CUT_OFF, parse_arguments, parse_code_blocks, parse_tool_calls, write_tool_call
from tests.scripted import TOYBOX, block, call, play

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

MARKS = ["<tool_call>", "</tool_call>", "```python\n", "```", "\n", "\\", '"', "{", "}", "[", "]", ",", "null", "NaN"]
MARKS += ['{"name": "a", "arguments": ', '{"x": ', "1e999", '"\\ud800"']
TEXT = st.lists(st.sampled_from(MARKS) | st.text(max_size=3), max_size=12).map("".join)
PROSE = st.text(st.characters(codec="utf-8", exclude_characters="<`"), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
CALLS = st.builds(ToolCall, TEXT, st.dictionaries(TEXT, VALUES, max_size=2))


def assert_cuts(parse, pieces, closing):
    """Wherever the reply is cut, exactly the calls that were closed are run. A piece is a call and its text."""
    reply, ends = "", []
    for _, text in pieces:
        reply += text
        ends.append(len(reply) - len(text) + text.rindex(closing) + len(closing))
    assert parse(reply, cut=False) == tuple(made for made, _ in pieces)
    for at in range(len(reply) + 1):
        closed = tuple(made for (made, _), end in zip(pieces, ends, strict=True) if end <= at)
        assert parse(reply[:at], cut=True) in (closed, (*closed, ToolCall(problem=CUT_OFF)))


@seeded
@given(st.lists(st.tuples(PROSE, CALLS, PROSE), max_size=3))
def test_calls_come_back_as_they_were_written_and_a_cut_one_is_never_run(parts):
    pieces = [(made, before + write_tool_call(made) + after) for before, made, after in parts]
    assert_cuts(parse_tool_calls, pieces, "</tool_call>")


@seeded
@given(st.lists(st.tuples(PROSE, st.lists(PROSE.map("x{!r}".format), min_size=1).map("\n".join)), max_size=3))
def test_so_do_blocks_of_code(parts):
    pieces = [(ToolCall("python", {"code": f"{code}\n"}), f"{before}\n{block(code)}\n") for before, code in parts]
    assert_cuts(parse_code_blocks, pieces, "```")


@seeded
@given(TEXT, st.booleans())
@example('{"x": 1e999}', False)
@example('{"x": "\\ud800"}', False)
@example('{"x": ' + "9" * 5000 + "}", False)
@example('{"x": ' + "[" * 5000 + "]" * 5000 + "}", False)
def test_any_text_gives_problems_or_calls_that_can_be_stored(text, cut):
    assert bool(parse_tool_calls(text, cut)) == ("<tool_call>" in text)
    wrapped = f'<tool_call>{{"name": "a", "arguments": {text}}}</tool_call>'
    for made in (*parse_tool_calls(text + wrapped, cut), *parse_code_blocks(text, cut), parse_arguments("a", text)):
        assert not (made.problem and made.arguments)
        assert json.loads(json.dumps(made.arguments, ensure_ascii=False, allow_nan=False).encode()) == made.arguments


@pytest.fixture(scope="module")
def play_now(toybox_python, renderer, tmp_path_factory):
    with asyncio.Runner() as loop:
        environment = Environment(TOYBOX, toybox_python, tmp_path_factory.mktemp("toybox") / "log")
        yield lambda replies, **options: loop.run(
            play(replies, {"kind": "tools"}, environment=environment, renderer=renderer, **options)
        )
        loop.run(environment.close())


def expected(renderer, replies, prompts, max_tokens, limits):
    """The rules of docs/runs.md: every cause, each call's finish, and how many tool calls run."""
    causes, finishes, used = [], [], 0
    for turn, reply in enumerate([*replies, ""]):
        room = 0 if "context" in causes or turn == len(prompts) else limits["context_tokens"] - prompts[turn]
        if turn == limits["turns"] or room <= 0:
            return [*causes, "turns" if turn == limits["turns"] else "context"], finishes, used
        ids, allowed = renderer.encode(reply), min(room, max_tokens)
        finishes.append("stop" if len(ids) < allowed else "length")  # the end of the turn takes a token too
        if finishes[-1] == "length":
            causes.append("generation" if allowed == max_tokens else "context")
        used += (calls := renderer.decode(ids[:allowed]).count("</tool_call>"))
        if used > limits["tool_calls"]:
            return [*causes, "tool_calls"], finishes, limits["tool_calls"]
        if finishes[-1] == "stop" and not calls:
            break
    return causes, finishes, used


def test_any_episode_under_any_budgets_is_truncated_by_the_rules(play_now, renderer):
    seen = set()

    @seeded
    @given(st.lists(st.tuples(st.integers(0, 12), st.integers(1, 2)), max_size=3), st.data())
    def check(turns, data):
        replies = [" word" * words + call("add", amount=1) * calls for words, calls in turns] + ["It is done."]
        lengths = [len(renderer.encode(reply)) for reply in replies]
        edges = st.sampled_from([length + by for length in lengths for by in (0, 1, 2)])
        sampling = {"max_tokens": max(lengths[-1] + 1, data.draw(st.just(100) | edges | st.integers(1, 100)))}
        prompts = [made.prompt_tokens for made in play_now(replies, sampling=sampling).calls]
        room = st.just(1000) | st.integers(-1, 2) | edges
        limits = {
            "turns": data.draw(st.just(9) | st.integers(1, 4)),
            "tool_calls": data.draw(st.just(9) | st.integers(0, 4)),
            "context_tokens": data.draw(st.sampled_from(prompts)) + data.draw(room),
        }
        episode = play_now(replies, sampling=sampling, limits=limits, mode=TrainEpisode)
        causes, finishes, used = expected(renderer, replies, prompts, sampling["max_tokens"], limits)
        assert (episode.causes, episode.truncated) == ([*dict.fromkeys(causes)], bool(causes))
        assert ([made.finish for made in episode.calls], episode.metrics["total"]) == (finishes, used)
        assert (episode.reward, episode.error) == (1, None)
        metrics = episode_metrics([episode])
        assert {c: metrics[f"truncated/{c}"] for c in CAUSES} == {c: c in causes[:1] for c in CAUSES}
        assert metrics["truncated"] == bool(causes)
        assert play_now(replies, sampling=sampling, limits=limits, mode=EvalEpisode).causes[:1] == causes[:1]
        seen.add(episode.truncation_cause)

    check()
    assert seen == {None, *CAUSES} - {"time"}
