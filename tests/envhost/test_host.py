"""An environment's faults cost only the episodes in flight."""

import json

import psutil
import pytest

from rollproof.envhost.client import Environment
from rollproof.errors import ConfigError
from tests.scripted import TOYBOX, ScriptedEngine, call, play_all, said

FAULTS = {"kind": "faults"}


def fault(kind):
    return [call("fault", kind=kind), "Done."]


@pytest.mark.parametrize(
    "kind, reason",
    [
        ("raise", "the tool is broken"),
        ("exit", "SystemExit"),
        ("crash", "last words"),
        ("object", "not JSON serializable"),
    ],
)
async def test_a_broken_tool_is_an_error_and_the_next_episode_runs(play, kind, reason):
    broken = await play(fault(kind), FAULTS)
    assert broken.reward is None and reason in broken.error
    assert (await play(fault("none"), FAULTS)).reward == 1


async def test_a_hung_environment_is_restarted(play, toybox_python, tmp_path):
    environment = Environment(TOYBOX.model_copy(update={"call_seconds": 1}), toybox_python, tmp_path / "log")
    try:
        assert "did not answer use() within 1 s" in (await play(fault("hang"), FAULTS, environment=environment)).error
        assert (await play(fault("none"), FAULTS, environment=environment)).reward == 1
    finally:
        await environment.close()


async def test_printing_goes_to_the_log_and_leaves_the_pipe_intact(play, tmp_path):
    assert said(await play(fault("print"), FAULTS), "tool") == ["fine"]
    assert "noise" in (tmp_path / "environment.log").read_text()


async def test_text_that_cannot_be_encoded_is_repaired(play):
    assert said(await play(fault("surrogate"), FAULTS), "tool") == ["half ? a pair"]


async def test_it_gets_none_of_our_secrets(play, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2")
    (variables,) = said(await play(fault("variables"), FAULTS), "tool")
    assert "ROLLPROOF_CACHE" in variables and "hunter2" not in variables


async def test_closing_it_ends_its_children_too(play, toybox):
    processes = list(map(psutil.Process, json.loads(said(await play(fault("child"), FAULTS), "tool")[0])))
    await toybox.close()
    _, alive = psutil.wait_procs(processes, timeout=5)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []


async def test_concurrent_episodes_keep_their_own_state(toybox, renderer):
    def reply(prompt):
        amount = int(prompt.partition("Add ")[2].partition("Add ")[2].partition("!")[0])
        return "Done." if prompt.count("<tool_response>") == 3 else call("add", amount=amount)

    tasks = [{"kind": "tools", "prompt": f"Add {amount}!"} for amount in range(50)]
    episodes = await play_all(reply, tasks, environment=toybox, renderer=renderer)
    assert {episode.group: episode.metrics["total"] for episode in episodes} == {n: 3 * n for n in range(50)}


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"args": {"grading": "flatt"}}, r"env.args.grading=flatt: .* Did you mean flat\?"),
        ({"args": {"gradng": "flat"}}, r"env.args.gradng is not a setting. Did you mean env.args.grading\?"),
        ({"entry": "toybox:Toyboxx"}, "env.entry=toybox:Toyboxx"),
        ({"entry": "toybocks:Toybox"}, "env.entry=toybocks:Toybox"),
    ],
)
async def test_bad_options_are_a_configuration_error(toybox_python, tmp_path, changes, message):
    with pytest.raises(ConfigError, match=message):
        await Environment(TOYBOX.model_copy(update=changes), toybox_python, tmp_path / "log").check_options()


async def test_a_tool_that_outlives_its_episode_does_not_reach_the_next_stage(play, toybox_python, renderer, tmp_path):
    environment = Environment(TOYBOX.model_copy(update={"call_seconds": 1}), toybox_python, tmp_path / "log")
    try:
        assert (await play(fault("slow"), FAULTS, environment=environment, limits={"seconds": 0.2})).causes == ["time"]
        await environment.end_abandoned_calls()
        assert (await play(ScriptedEngine(["Hi."], renderer, delay=1.2), environment=environment)).error is None
    finally:
        await environment.close()
