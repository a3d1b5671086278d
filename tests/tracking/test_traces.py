"""Episodes as traces, read back from a real store."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

from rollproof.report.tracking.sample import Entry, sample
from rollproof.report.tracking.upload import upload
from tests.scripted import call, words
from tests.tracking.runs import DELEGATING, Tracked, assessments, episode, finished_folder


def traces_of(folder, *episodes):
    upload(finished_folder(folder, episodes))
    return Tracked(folder).traces()


async def test_sub_agents_nest_under_the_calls_that_started_them(play, qwen, tmp_path):
    played = await play(DELEGATING, {"kind": "tools"}, renderer=qwen, harness={"name": "rlm", "depth": 2})
    (trace,) = traces_of(tmp_path, played)
    spans = {span.span_id: span for span in trace.data.spans}

    def lineage(span):
        return f"{lineage(spans[span.parent_id])} > {span.name}" if span.parent_id else "root"

    assert sorted((lineage(span), span.span_type) for span in spans.values()) == [
        ("root", "AGENT"),
        ("root > call 0", "CHAT_MODEL"),
        ("root > call 5", "CHAT_MODEL"),
        ("root > python", "TOOL"),
        ("root > python > main.1", "AGENT"),
        ("root > python > main.1 > call 1", "CHAT_MODEL"),
        ("root > python > main.1 > call 4", "CHAT_MODEL"),
        ("root > python > main.1 > python", "TOOL"),
        ("root > python > main.1 > python > main.1.1", "AGENT"),
        ("root > python > main.1 > python > main.1.1 > call 2", "CHAT_MODEL"),
        ("root > python > main.1 > python > main.1.1 > call 3", "CHAT_MODEL"),
        ("root > python > main.1 > python > main.1.1 > python", "TOOL"),
    ]
    named = {lineage(span): span for span in spans.values()}
    tool, first = named["root > python"], named["root > call 0"]
    assert (tool.inputs, tool.outputs.strip()) == ({"code": "print(rlm('Add two.'))"}, "It is done.")
    reply = first.outputs["choices"][0]["message"]
    assert (reply["content"], reply["tool_calls"][0]["function"]["name"]) == ("I will ask for help.", "python")
    assert first.start_time_ns == int(played.calls[0].started * 1e9)
    for span in spans.values():
        parent = spans.get(span.parent_id, span)
        assert parent.start_time_ns <= span.start_time_ns <= span.end_time_ns <= parent.end_time_ns
    usage = trace.info.token_usage
    assert (usage["input_tokens"], usage["output_tokens"]) == (played.prompt_tokens, played.response_tokens)
    tags = {"episode_id": played.episode_id, "stage": "train", "step": "1", "task": played.task_id}
    assert tags.items() <= trace.info.tags.items()


async def test_truncations_and_errors_are_assessments(play, tmp_path):
    cut = await play([words(9)], sampling={"max_tokens": 4})
    broken = await play([call("fault", kind="raise")], {"kind": "faults"})
    first, second = traces_of(tmp_path, cut, replace(broken, episode_id="z"))
    assert assessments(first) == [("error", "none"), ("reward", 1.0), ("truncation", "generation")]
    assert [span.name for span in first.data.spans if span.parent_id] == ["call 0 (cut off)"]
    found = dict(assessments(second))
    assert "the tool is broken" in found["error"] and "reward" not in found
    assert (first.info.state, second.info.state) == ("OK", "ERROR")


def test_unknown_token_counts_are_not_zero_and_an_episode_may_be_empty(tmp_path):
    uncounted = episode(0)
    uncounted.calls[0].prompt_tokens = uncounted.calls[0].response_tokens = None
    first, second = traces_of(tmp_path, uncounted, episode(1, turns=0, error="It did not start."))
    assert first.info.token_usage is None
    assert (len(first.data.spans), len(second.data.spans)) == (2, 1)


def test_a_long_episode_makes_a_trace_of_linear_and_bounded_size(tmp_path):
    episodes = [episode(0, turns=20, reply="x" * 500), episode(1, turns=200, reply="x" * 500)]
    traces = traces_of(tmp_path, *episodes, episode(2, turns=400, reply="begin" + "x\0" * 5000 + "end"))
    short, long, huge = (trace.to_json() for trace in traces)
    assert len(long) < 11 * len(short) and "report" not in long
    assert len(huge) < 5_000_000 and "200 more messages" in huge
    kept = traces[2].data.spans[1].outputs["choices"][0]["message"]["content"]
    assert kept.startswith("begin") and kept.endswith("end") and "characters are only in" in kept


def entries(count, stage, steps=1, error=None, truncated=False):
    file = Path("episodes") / stage.removesuffix("_before") / "0.parquet"
    return [
        Entry(file, f"{stage}-{error}-{truncated}-{n}", stage, n % steps, error, truncated, 1) for n in range(count)
    ]


def test_the_sample_keeps_evidence_and_rare_trouble_and_spreads_over_stages_and_steps():
    trouble = entries(7, "train", 5, error="e") + entries(9, "eval", truncated=True)
    audited = entries(50, "audit", error="planted")
    everything = entries(5000, "train", 5) + entries(100, "eval") + entries(100, "eval_before") + trouble + audited
    chosen = sample(everything, ["train", "eval"], {audited[3].episode_id}, 47)
    assert {*trouble, audited[3]} <= set(chosen)
    healthy = Counter((entry.stage, entry.step) for entry in chosen if not (entry.error or entry.truncated))
    assert healthy == {("eval", 0): 10, ("eval_before", 0): 10, **{("train", step): 2 for step in range(5)}}
    random.Random(0).shuffle(everything)
    assert sample(everything, ["train", "eval"], {audited[3].episode_id}, 47) == chosen


def test_the_sample_keeps_room_for_healthy_episodes_and_honours_its_limit():
    everything = entries(500, "eval", error="e") + entries(500, "eval", truncated=True) + entries(500, "eval")
    kinds = Counter((entry.error, entry.truncated) for entry in sample(everything, ["eval"], (), 100))
    assert kinds == {("e", False): 40, (None, True): 40, (None, False): 20}
    assert sample(everything, ["eval"], {everything[0].episode_id}, 0) == []
    assert len(sample(everything, ["eval"], (), 9999)) == 1500
