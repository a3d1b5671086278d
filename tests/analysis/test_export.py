"""Exports of episodes that the real harnesses and recorder played."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest

from flows.cli.export import main
from rollproof.episode import EvalEpisode
from rollproof.errors import ConfigError, EpisodeError
from rollproof.report import export
from tests.analysis.stored import store
from tests.harbor import harbor_python  # noqa: F401
from tests.scripted import ScriptedEngine, block, call, words

TOOLS, RLM = {"kind": "tools"}, {"harness": {"name": "rlm"}}
UNREADABLE = "<tool_call>{oops}</tool_call>"
_played = {}


def delegate(prompt):
    if prompt.count("<|im_start|>user") > 1:
        return "Done."
    first = prompt.rsplit("<|im_start|>user\n", 1)[1].partition("<|im_end|>")[0]
    return {"Hello.": block("rlm_batch(['a', 'b'])") + "\n" + block("rlm('c')"), "c": block("rlm('d')")}.get(
        first, "Hi."
    )


@pytest.fixture
async def played(play, renderer, qwen):
    """By name, which is also each one's id."""
    if not _played:
        mixed = f"<think>\nHm.\n</think>\n\nAdding é.\n{UNREADABLE}\n{call('add', amount=2)}"
        window = {"limits": {"context_tokens": 600}, "sampling": {"max_tokens": 50}}
        engine = ScriptedEngine([mixed, "<think>\nSo.\n</think>\n\nTwo.", "Bye."], qwen)
        episodes = {
            "mixed": await play(engine, TOOLS | {"user": ["More."]}, renderer=qwen),
            "ended": await play([call("finish") + call("add", amount=1)], TOOLS),
            "delegated": await play(delegate, TOOLS, harness={"name": "rlm", "depth": 2}),
            "abandoned": await play([block("rlm('a')"), block("1")], TOOLS, limits={"turns": 2}, **RLM),
            "compacted": await play([block("'word ' * 300"), "I printed.", "Done."], TOOLS, **window, **RLM),
            "cut": await play([f"{block('1')}\nNow:\n{block(words(99))}", "Done."], TOOLS, **window, **RLM),
            "misspelt": await play([call("add", amount=1), "Done."], TOOLS, **RLM),
            "failed": await play([call("add", amount=1), EpisodeError("The engine died.")], TOOLS),
            "unstarted": await play([], {"kind": "no such kind"}),
            "uncounted": await play(["Hi."], mode=EvalEpisode),
        }
        episodes["uncounted"].stage = "eval"
        episodes["uncounted"].calls[0].prompt_tokens = episodes["uncounted"].calls[0].response_tokens = None
        episodes["failed"].tokens[0].logprobs[0] = float("nan")
        _played.update({name: dataclasses.replace(episode, episode_id=name) for name, episode in episodes.items()})
        _played["mixed"].task["sent"] = [request.prompt_ids for request in engine.requests]
    return _played


@pytest.fixture
def run(played, tmp_path):
    return store(tmp_path / "a rún", played.values())


def exported(run, form, name):
    lines = export.lines(run, [run.episode(name)], form)
    return [json.loads(line, parse_constant=pytest.fail) for line in lines]


def results(step):
    return step["observation"]["results"]


def test_a_reply_is_split_into_reasoning_narration_and_calls(run):
    (record,) = exported(run, "chat", "mixed")
    reply, result, complaint = record["messages"][1:4]
    (made,) = reply["tool_calls"]
    assert (reply["reasoning_content"], reply["content"]) == ("Hm.", f"Adding é.\n{UNREADABLE}")
    assert made["function"] == {"name": "add", "arguments": '{"amount": 2}'}
    assert result == {"role": "tool", "tool_call_id": made["id"], "content": '{"total": 2}'}
    assert complaint["role"] == "user" and "not valid JSON" in complaint["content"]
    assert [tool["function"]["name"] for tool in record["tools"]] == [t["name"] for t in run.episode("mixed").tools]
    step = exported(run, "atif", "mixed")[0]["steps"][1]
    assert [result.get("source_call_id") for result in results(step)] == [None, step["tool_calls"][0]["tool_call_id"]]


def test_train_steps_carry_the_ids_that_the_engine_saw_even_after_a_fork(run, played):
    steps = [step for step in exported(run, "atif", "mixed")[0]["steps"] if step["source"] == "agent"]
    assert [step["metrics"]["prompt_token_ids"] for step in steps] == played["mixed"].task["sent"]
    assert [(step["metrics"]["completion_token_ids"], step["metrics"]["logprobs"]) for step in steps] == [
        (tokens.sampled_ids, tokens.logprobs) for tokens in played["mixed"].tokens
    ]
    assert steps[-1]["extra"]["forked"]


def test_sub_agents_are_embedded_under_the_call_that_started_them(run):
    def started(result):
        return [ref["trajectory_id"].rpartition("/")[2] for ref in result["subagent_trajectory_ref"]]

    (root,) = exported(run, "atif", "delegated")
    assert [started(result) for result in results(root["steps"][2])] == [["main.1", "main.2"], ["main.3"]]
    third = root["subagent_trajectories"][2]
    assert started(results(third["steps"][2])[0]) == ["main.3.1"]
    assert third["subagent_trajectories"][0]["steps"][1]["message"] == "d"
    assert len(exported(run, "chat", "delegated")) == 5
    (unfinished,) = results(exported(run, "atif", "abandoned")[0]["steps"][2])
    assert started(unfinished) == ["main.1"] and "content" not in unfinished


def test_a_compaction_is_a_boundary(run):
    steps = exported(run, "atif", "compacted")[0]["steps"]
    assert steps[5]["extra"]["context_management"] == {"type": "compaction", "boundary": "replace"}
    assert steps[6]["is_copied_context"] and "I printed." in steps[7]["message"]
    assert [record["messages"][-1]["content"] for record in exported(run, "chat", "compacted")] == [
        "I printed.",
        "Done.",
    ]


def test_a_block_that_was_cut_is_not_a_call(run):
    (record,) = exported(run, "chat", "cut")
    reply, result, complaint = record["messages"][2:5]
    assert [json.loads(made["function"]["arguments"]) for made in reply["tool_calls"]] == [{"code": "1\n"}]
    assert reply["content"].startswith("Now:\n```python\nword word") and result["content"] == "1"
    assert "cut off" in complaint["content"]
    assert (record["metadata"]["cut_replies"], record["metadata"]["truncation_cause"]) == ([0], "generation")


def test_errors_and_unknown_counts_are_not_zeros(run):
    for name in ("failed", "unstarted"):
        for facts in (exported(run, "atif", name)[0]["extra"], exported(run, "chat", name)[0]["metadata"]):
            assert facts["reward"] is None and facts["error"]
    (root,) = exported(run, "atif", "uncounted")
    assert "metrics" not in root["steps"][1] and root["final_metrics"] == {"total_steps": 2}
    assert root["extra"]["response_tokens"] is None


def test_no_message_is_lost_and_each_tool_message_answers_a_call(run, played):
    for name, episode in played.items():
        trajectory, records = json.dumps(exported(run, "atif", name)), exported(run, "chat", name)
        contents = [message["content"] for record in records for message in record["messages"]]
        for node in episode.messages:
            assert json.dumps(node.message.content) in trajectory
            assert node.message.role == "assistant" or node.message.content in contents
        for record in records:
            waiting = []
            for message in record["messages"]:
                if message["role"] == "tool":
                    assert message["tool_call_id"] == waiting.pop(0)
                else:
                    assert not waiting
                    waiting = [made["id"] for made in message.get("tool_calls", ())]


def test_the_command_selects_and_never_overwrites(run, played, tmp_path, capfd):
    folder, out = str(run.folder), tmp_path / "out.jsonl"
    assert main([folder, "--out", str(out)]) == 0
    assert len((content := out.read_bytes()).splitlines()) == len(played)
    assert main([folder, "--format", "chat", "--stage", "eval"]) == 0
    assert json.loads(capfd.readouterr().out)["metadata"]["episode_id"] == "uncounted"
    for arguments, words_of_error in {
        ("--out", str(out)): "exists",
        ("--out", str(tmp_path / "no" / "folder")): "cannot be written",
        ("--stage", "trian"): "Its stages: eval, train",
        ("--episode", "mixd"): "Did you mean mixed",
    }.items():
        with pytest.raises(ConfigError, match=words_of_error):
            main([folder, *arguments])
    assert out.read_bytes() == content


def test_an_export_that_breaks_leaves_no_file(run, tmp_path, monkeypatch):
    monkeypatch.setitem(export.FORMATS, "atif", lambda run, episode: [{"mean": 1 / len(episode.messages)}])
    with pytest.raises(ZeroDivisionError):
        main([str(run.folder), "--out", str(tmp_path / "out.jsonl")])
    assert not (tmp_path / "out.jsonl").exists()


def test_a_closed_pipe_is_quiet(run):
    command = [Path(sys.executable).with_name("rollproof"), "export", run.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


VALIDATE = """
import sys
from harbor.models.trajectories import Trajectory

def check(trajectory):
    embedded = trajectory.subagent_trajectories or []
    results = [result for step in trajectory.steps if step.observation for result in step.observation.results]
    named = [ref.trajectory_id for result in results for ref in result.subagent_trajectory_ref or []]
    assert named == [child.trajectory_id for child in embedded]
    return 1 + sum(map(check, embedded))

print(sum(check(Trajectory.model_validate_json(line)) for line in sys.stdin.buffer))
"""


@pytest.mark.servers
def test_harbors_own_models_accept_every_trajectory(run, played, harbor_python):  # noqa: F811
    def validate(content):
        return subprocess.run([harbor_python, "-c", VALIDATE], input=content, capture_output=True)

    content = b"".join(export.lines(run, export.select(run), "atif"))
    agents = len(played) + sum(episode.counts.get("sub_agents", 0) for episode in played.values())
    assert int((checked := validate(content)).stdout or 0) == agents, checked.stderr
    assert b"ValidationError" in validate(content.replace(b'"source_call_id":"', b'"source_call_id":"x')).stderr


def test_a_reply_that_no_model_wrote_is_context(played, tmp_path):
    episode = dataclasses.replace(played["uncounted"], calls=[])
    (trajectory,) = exported(store(tmp_path, [episode]), "atif", "uncounted")
    assert [step.get("is_copied_context") for step in trajectory["steps"]] == [None, True]
