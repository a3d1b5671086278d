"""Real packages on real releases: tokens, rewards and budgets."""

import asyncio
import json
import os

import pytest
from aiohttp import web

from rollproof.errors import EpisodeError
from rollproof.gateway.answers import as_events
from rollproof.rollout.tool_calls import parse_tool_calls
from tests.api_server import api_server, reply
from tests.scripted import ScriptedEngine, call, play, play_all
from tests.verifiers.hosting import OLDER, all_tasks, hosted, on_older, player, python_of

pytestmark = pytest.mark.servers

# The first two tasks of each package, as verifiers' runner takes them.
FIRST = {
    "capitals": ("word", ["bada", "bade"]),
    "tally": ("numbers", [[1, 1], [2, 2]]),
    "lockers": ("number", [1, 2]),
    "ledger": ("answer", ["3 coins", "6 coins"]),
}
# The turns and some metrics of the better of the two episodes.
BEST = {
    "capitals": (1, {"correct": 1, "length": 4, "stop/agent_completed": 1, "stop/budget": 0}),
    "tally": (2, {"totals": 1, "stop/user_closed": 1}),
    "lockers": (2, {"reported": 1, "stop/enough": 0}),
    "ledger": (2, {"reported": 1, "balance_calls": 1, "stop/no_tools_called": 1}),
}


def api_player(body):
    text = player("\n".join(message.get("content") or "" for message in body["messages"]))
    calls = [(each.name, each.arguments) for each in parse_tool_calls(text, cut=False)]
    answer = reply(None if calls else text, *calls) | {"id": "r", "object": "chat.completion", "created": 0}
    return (
        web.Response(body=as_events(answer, True), content_type="text/event-stream") if body.get("stream") else answer
    )


async def their_rewards(taskset, release, folder):
    """Of the first two tasks. The runner's runtime, endpoint and upload are all set, so nothing leaves loopback."""
    scripts, key = python_of(taskset, release).parent, FIRST[taskset][0]
    runner = "vf-eval" if taskset == "ledger" or release == OLDER else "vf-run"
    with api_server(api_player, greets=False) as server:
        if taskset == "ledger":
            options = f"-b {server.url} -k NO_KEY -r 1 --save-results --disable-tui --disable-env-server"
        else:
            options = f"--client.base-url {server.url} --client.api-key-var NO_KEY"
            options += " --no-push --no-rich" if release == OLDER else ""
            options += " --env.agent.runtime.type subprocess --env.agent.harness.id null"
        process = await asyncio.create_subprocess_exec(
            *(scripts / runner, taskset, "-m", "scripted", "-n", "2", *options.split()),
            cwd=folder,
            env=os.environ | {"PATH": f"{scripts}:{os.environ['PATH']}", "NO_KEY": "none"},
        )
        assert await process.wait() == 0
    (results,) = folder.rglob("results.jsonl" if taskset == "ledger" else "traces.jsonl")
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    if taskset == "ledger":
        return {str(row[key]): row["reward"] for row in rows}
    scores = {str(row["task"]["data"][key]): row["traces"][0]["rewards"].values() for row in rows}
    return {name: sum(each["score"] * each["weight"] for each in rewards) for name, rewards in scores.items()}


@pytest.mark.parametrize(
    ("taskset", "release"), [*((name, None) for name in FIRST), *map(on_older, ("capitals", "tally", "lockers"))]
)
async def test_tokens_are_exact_and_rewards_are_those_of_verifiers_runner(taskset, release, renderer, tmp_path):
    (key, values), (turns, metrics) = FIRST[taskset], BEST[taskset]
    # Letter by letter, which is not how the text would be tokenised again.
    engine = ScriptedEngine(lambda text: [i for letter in player(text) for i in renderer.encode(letter)], renderer)
    async with hosted(tmp_path, taskset, release) as environment:
        tasks = [task for task in await all_tasks(environment) if task.data["fields"][key] in values]
        episodes = await play_all(engine, tasks, environment=environment, renderer=renderer)
    assert [(each.error, each.truncated, len(each.calls)) for each in episodes] == [(None, False, turns)] * 2
    for episode in episodes:
        first, last = episode.ids(0), episode.ids(turns - 1)
        assert last[: len(first)] == first and episode.counts["forks"] == 0
        assert last[: episode.calls[-1].prompt_tokens] in [request.prompt_ids for request in engine.requests]
    ours = {str(episode.task["fields"][key]): episode.reward for episode in episodes}
    assert len(set(ours.values())) == 2 and ours == pytest.approx(await their_rewards(taskset, release, tmp_path))
    assert metrics.items() <= max(episodes, key=lambda episode: episode.reward).metrics.items()


@pytest.mark.parametrize(
    ("taskset", "release"),
    [("lockers", None), ("ledger", None), on_older("lockers"), on_older("ledger", release="0.1.14")],
)
async def test_a_truncated_episode_is_scored_and_a_failed_one_is_not(taskset, release, renderer, tmp_path):
    tool = "locker_open" if taskset == "lockers" else "balance"
    async with hosted(tmp_path, taskset, release) as environment:
        (task,), given = await environment.tasks("train", 1, 0), {"environment": environment, "renderer": renderer}
        cut, own, failed = await asyncio.gather(
            play(lambda _: call(tool), task, limits={"turns": 1}, **given),
            play(lambda _: call(tool), task, **given),
            play([EpisodeError("The engine broke.")], task, **given),
        )
        late = await play(ScriptedEngine(["Hm"], renderer, delay=60), task, limits={"seconds": 0.01}, **given)
    for episode, cause in ((cut, "turns"), (late, "time")):
        assert (episode.causes, episode.reward, episode.metrics["stop/budget"]) == ([cause], 0, 1)
    assert (failed.reward, failed.error) == (None, "The engine broke.")
    if taskset == "lockers":  # its own stop condition is an ending
        assert (own.causes, len(own.calls), own.metrics["stop/enough"]) == ([], 3, 1)
    else:  # its own max_turns is a budget
        assert (own.causes, len(own.calls), own.reward) == (["turns"], 4, 0)


@pytest.mark.acceptance
async def test_a_tasksets_own_limit_truncates_and_a_missing_reward_is_an_error(renderer, tmp_path):
    async with hosted(tmp_path, "graded", config={"agent": {"max_turns": 2}}) as environment:
        (task,), given = await environment.tasks("train", 1, 0), {"environment": environment, "renderer": renderer}
        scripts = (["Wait", "Done"], ["Wait", "Wait"], ["Drop"], ["Pass"])
        nudged, cut, dropped, unscored = await asyncio.gather(*(play(script, task, **given) for script in scripts))
    assert [(each.causes, len(each.calls), each.reward) for each in (nudged, cut)] == [([], 2, 1), (["turns"], 2, 1)]
    assert dropped.reward is None and "the judge was unsure" in dropped.error
    assert unscored.reward is None and "graded returned None" in unscored.error
