"""A stored run against other commits of its environment, in a real repository."""

import asyncio
from pathlib import Path

import pytest

from flows.evaluate import evaluate
from flows.launch.compose import compose
from flows.replay import replay
from rollproof.errors import ConfigError
from rollproof.pins import content
from tests.analysis.stored import store
from tests.api_server import api_server, refusal, reply
from tests.command import TOY_ENV, Folder, finish, start
from tests.pins.repos import commit_all, git
from tests.scripted import TOYBOX

EDITS = {
    "nothing": ("An environment", "A toy environment"),
    "prompt": ("self.replies, self.total = prompt,", "self.replies, self.total = prompt + ' Be brief.',"),
    "tool schema": ("Repeat a text.", "Say a text again."),
    "observation": ("text * times", "text * (times + 1)"),
    "ending": ("self.total += amount", "self.total += amount; self.done = True"),
    "error": ("self.total += amount", "self.total += amount / 0"),
    "reward": ("return Score(reward,", "return Score(reward / 2,"),
    "tasks": ("Name a {split} number", "Say a {split} number"),
}


def model(body):
    """Two tools, then an answer. The third task is an error."""
    first, turn = body["messages"][0]["content"], sum(message["role"] == "assistant" for message in body["messages"])
    if "number 2" in first:
        return refusal(400, "No.")
    steps = [reply(None, ("echo", {"text": "a"})), reply(None, ("add", {"amount": 1})), reply("Done.", reasoning="Hm.")]
    return steps[turn]


async def run_flow(flow, folder, *overrides):
    state = await flow(
        compose(["hardware=cpu", "run.traces=0", *overrides, f"run.dir={folder}"], flow.name), return_state=True
    )
    if state.name.lower() not in ("pass", "fail", "inconclusive"):
        await state.aresult()
    return Folder(folder)


@pytest.fixture(scope="module")
def stored(prefect_server, tmp_path_factory):
    """An eval of a monorepo's environment, and a commit for each edit of it."""
    root = tmp_path_factory.mktemp("monorepo")
    content.copy(Path(TOYBOX.path), root / "toybox")
    git(root, "init", "--quiet")
    source, commits = root / "toybox/toybox/__init__.py", {}
    original = source.read_text()
    for kind, (old, new) in [*EDITS.items(), ("original", ("", ""))]:
        assert old in original
        source.write_text(original.replace(old, new, 1))
        commits[kind] = commit_all(root)
    with api_server(model) as server:
        settings = [*TOY_ENV, f"env.path={root}/toybox", "+env.args={kind:tools,grading:flat}", "eval.tasks=3"]
        run = asyncio.run(run_flow(evaluate, tmp_path_factory.mktemp("stored"), *settings, *server.overrides))
    return run, commits


@pytest.mark.parametrize("kind", EDITS)
async def test_it_names_the_first_thing_that_differs(stored, tmp_path, kind):
    run, commits = stored
    replayed = await run_flow(replay, tmp_path, f"from={run.path}", f"env.rev={commits[kind]}")
    differs = kind not in ("nothing", "tasks")
    assert [difference["kind"] for difference in replayed.summary["differences"]] == [kind] * 2 * differs
    assert replayed.checks == {
        "same_episodes": "fail" if differs else "pass",
        "same_tasks": "fail" if kind == "tasks" else "pass",
    }
    assert "1 that ended in an error" in replayed.finding("same_episodes")["detail"]


@pytest.mark.acceptance  # test_recipe.py runs the command too
def test_the_command_shows_the_difference_and_exits_1(stored, tmp_path):
    run, commits = stored
    overrides = [f"from={run.path}", f"env.rev={commits['observation']}", f"run.dir={tmp_path}"]
    status, output = finish(start(*overrides, flow="replay"))
    assert status == 1 and "message 3 (tool) of main" in output and "\n-a\n+aa\n" in output


async def test_sub_agents_summaries_chance_and_cuts_replay_as_they_were(prefect_server, tmp_path):
    def recursive(body):
        last = body["messages"][-1]["content"]
        if last.startswith("Name a") and "summary" not in last:
            code = "import random\nprint(random.random(), rlm_batch(['one', 'two']), add(1))"
            return reply(None, ("python", {"code": code}), usage=(900, 5))
        if last.startswith("Name a"):
            return reply(None, ("python", {"code": "add(2)"}))
        return reply("Cut", finish="length", usage=(10, 6)) if last == "one" else "An answer."

    with api_server(recursive) as server:
        sizes = ["harness=rlm", "limits.context_tokens=1000", "sampling.max_tokens=6", "limits.turns=5", "eval.tasks=2"]
        run = await run_flow(evaluate, tmp_path / "a", *TOY_ENV, "+env.args.kind=tools", *server.overrides, *sizes)
    episode = run.episodes("eval")[0]
    assert (episode.counts["compactions"], episode.counts["sub_agents"]) == (1, 2)
    assert episode.causes == ["generation", "turns"]
    replayed = await run_flow(replay, tmp_path / "b", f"from={run.path}")
    assert replayed.summary["verdict"] == "pass" and replayed.episodes("replay")[0].causes == episode.causes


async def test_a_smoke_replays_without_its_model(run_smoke, tmp_path):
    run = await run_smoke("train.steps=1")
    replayed = await run_flow(replay, tmp_path / "replay", f"from={run.path}", "model.name=gone/model")
    assert replayed.summary["verdict"] == "pass"
    assert replayed.metrics["replay/episodes"] == len(run.episodes("train")) + len(run.episodes("eval"))


@pytest.mark.parametrize("overrides, words", [([], "needs from=RUN"), (["from=nowhere"], "nowhere is not a run")])
def test_it_needs_a_run(overrides, words):
    with pytest.raises(ConfigError, match=words):
        compose(overrides, "replay")


async def test_an_episode_that_no_longer_ends_differs(prefect_server, tmp_path):
    content.copy(Path(TOYBOX.path), tmp_path / "toybox")
    settings = [*TOY_ENV, f"env.path={tmp_path}/toybox", "+env.args={kind:tools,grading:flat}", "eval.tasks=1"]
    with api_server(lambda _: reply(None, ("finish", {}))) as server:
        run = await run_flow(evaluate, tmp_path / "a", *settings, *server.overrides)
    source = tmp_path / "toybox/toybox/__init__.py"
    source.write_text(source.read_text().replace("self.done = True", "pass"))
    (difference,) = (await run_flow(replay, tmp_path / "b", f"from={run.path}")).summary["differences"]
    assert difference["kind"] == "ending" and "truncated by turns" in difference["replayed"]


@pytest.mark.parametrize("code", ["rlm('long')", "rlm('long'); rlm('next')"])
async def test_a_sub_agents_full_window_is_not_the_episodes_end(prefect_server, tmp_path, code):
    def delegating(body):
        if body["messages"][-1]["content"] == "long":
            return refusal(400, "The prompt is too long.")
        return reply(None, ("python", {"code": code}))

    with api_server(delegating) as server:
        sizes = ["harness=rlm", "limits.turns=2", "eval.tasks=1"]
        run = await run_flow(evaluate, tmp_path / "a", *TOY_ENV, *server.overrides, *sizes)
    assert run.episodes("eval")[0].causes == ["context", "turns"]
    assert (await run_flow(replay, tmp_path / "b", f"from={run.path}")).summary["verdict"] == "pass"


def test_a_version_that_moved_in_its_file_is_todays_pin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := Path("conf/env/mine.yaml")).parent.mkdir(parents=True)
    file.write_text("name: mine\nentry: mine:Mine\nrequirement: mine==1.0\n")
    store(tmp_path / "run", [], env=compose(["env=mine"]).env)
    for today, replayed in [("mine==1.1", "mine==1.1"), ("other==2.0", "mine==1.0")]:
        file.write_text(f"name: mine\nentry: mine:Mine\nrequirement: {today}\n")
        assert compose(["from=run"], "replay").env.requirement == replayed
    assert compose(["from=run", "env.requirement=mine==0.9"], "replay").env.requirement == "mine==0.9"
