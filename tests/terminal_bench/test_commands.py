"""flows.evaluate and flows.audit on container tasks."""

import asyncio

import pytest
from prefect.settings import PREFECT_API_URL

from flows.audit import audit
from flows.evaluate import evaluate
from flows.launch.compose import compose
from rollproof.audit import NAMES
from terminal_bench.catalogue import SHIPPED
from tests.api_server import api_server, reply
from tests.command import Folder, start
from tests.terminal_bench.containers import OVERRIDES, eventually, left
from tests.terminal_bench.folders import write_task
from tests.terminal_bench.test_tasks import CANARY

pytestmark = [pytest.mark.servers, pytest.mark.usefixtures("base_image")]

# By a word of the task. The rest get no command, and one gets a wrong answer.
COMMANDS = {
    "service.log": "echo 7 > count.txt",
    "/app/keys": "cd keys; chmod 600 *.key old/*.key; chmod 700 .",
    "server.pl": "echo good morning > greeting.txt; PORT=7070 perl server.pl & "
    "until : < /dev/tcp/127.0.0.1/7070; do sleep 0.1; done",
    "endless": "touch done; while :; do :; done",
    "Create /app/done": "touch done",
}


def model(body):
    prompt = next(message["content"] for message in body["messages"] if message["role"] == "user")
    command = next((command for word, command in COMMANDS.items() if word in prompt), None)
    if not command or body["messages"][-1]["role"] == "tool":
        return "Done."
    if body["tools"][0]["function"]["name"] == "python":
        return reply(None, ("python", {"code": f"shell({command!r})"}))
    return reply(None, ("shell", {"command": command}))


def rewards(episodes):
    return sorted((episode.task["name"], episode.reward) for episode in episodes)


@pytest.fixture
def run_flow(prefect_server, tmp_path):
    async def run(flow, *overrides):
        folder = Folder(tmp_path / "run")
        settings = compose(
            ["hardware=cpu", *OVERRIDES, "run.traces=0", f"run.dir={folder.path}", *overrides], flow.name
        )
        state = await flow(settings, return_state=True)
        if not (folder.path / "summary.json").exists():
            await state.aresult()
        return folder

    return run


@pytest.mark.parametrize(("harness", "tasks"), [("default", "*"), ("rlm", "[count-errors,lock-keys]")])
async def test_a_scripted_model_gets_the_expected_score(harness, tasks, run_flow):
    with api_server(model) as server:
        run = await run_flow(evaluate, *server.overrides, f"harness={harness}", f"env.args.names={tasks}")
    names = sorted(path.name for path in SHIPPED.iterdir() if path.name in tasks or tasks == "*")
    expected = [(name, float(name in ("lock-keys", "start-server"))) for name in names]
    assert (run.summary["verdict"], rewards(run.episodes("eval"))) == ("pass", expected)
    assert run.metrics["eval/reward"] == pytest.approx(2 / 6 if tasks == "*" else 1 / 2)
    for agent, reward in (("reference", 1), ("idle", 0)):
        screened = [episode for episode in run.episodes("audit") if agent in episode.episode_id]
        assert rewards(screened) == [(name, reward) for name in names]
    assert left() == []


async def test_a_killed_eval_resumes_and_an_endless_command_costs_only_its_episode(run_flow, tmp_path):
    write_task(tasks := tmp_path / "tasks", "plain")
    write_task(
        tasks, "endless", {"instruction.md": "An endless task.", "solution/solve.sh": None}, agent="timeout_sec=5"
    )
    stalled, run = [], Folder(tmp_path / "run")

    async def stalling(body):
        if not stalled and len(server.requests) > 3 and body["messages"][-1]["role"] == "tool":
            stalled.append(body)
            await asyncio.sleep(600)
        return model(body)

    with api_server(stalling) as server:
        arguments = [*server.overrides, f"env.args.tasks_dir={tasks}", "eval.attempts=2", "engine.concurrency=1"]
        # On this process's Prefect server, which saves starting another.
        shared = {"flow": "evaluate", "PREFECT_API_URL": PREFECT_API_URL.value()}
        with start(*OVERRIDES, *arguments, "run.traces=0", f"run.dir={run.path}", **shared) as process:
            try:
                eventually(lambda: process.poll() is not None or (stalled and list(run.path.glob("episodes/eval/0*"))))
                assert left()
            finally:
                process.kill()
        eventually(lambda: left() == [])
        kept = run.episodes("eval")
        await run_flow(evaluate, *arguments, "run.resume=true")
    episodes = run.episodes("eval")
    assert 0 < len(kept) < len({episode.episode_id for episode in episodes}) == len(episodes) == 4
    assert {episode.started for episode in kept} < {episode.started for episode in episodes}
    outcomes = sorted((episode.task["name"], episode.truncation_cause, episode.error) for episode in episodes)
    assert outcomes == [("endless", "time", None)] * 2 + [("plain", None, None)] * 2
    assert len(run.episodes("audit")) == 3
    assert left() == []


async def test_the_audit_names_every_broken_task_of_a_benchmark(model_folder, run_flow, tmp_path, capsys):
    marked, wrong = {"NOTICE": CANARY}, {"solution/solve.sh": "true"}
    write_task(tasks := tmp_path / "tasks", "sound", marked)
    write_task(tasks, "rotten-a", marked | wrong)
    write_task(tasks, "rotten-b", marked | wrong)
    write_task(tasks, "presolved", marked | {"tests/test.sh": "echo 1 > /logs/verifier/reward.txt"})
    write_task(tasks, "composed", marked | {"environment/docker-compose.yaml": ""})
    waived = [
        f"checks.waive.{name}=slow"
        for name in NAMES
        if name not in ("idle_reward", "reference_reward", "disjoint_splits")
    ]
    run = await run_flow(audit, f"env.args.tasks_dir={tasks}", *waived, "audit.harnesses=[default]")
    output = "".join(capsys.readouterr())
    assert run.summary["verdict"] == "fail"
    assert "All 2: rotten-a, rotten-b" in run.finding("reference_reward")["detail"]
    assert (
        '1 of 4 tasks (none may), first with empty replies on task "presolved"' in run.finding("idle_reward")["detail"]
    )
    assert run.checks["disjoint_splits"] == "not_applicable"
    assert [name for name in ("rotten-a", "rotten-b", "presolved", "composed") if name not in output] == []


@pytest.mark.acceptance
async def test_a_shipped_task_passes_the_whole_audit(model_folder, run_flow):
    run = await run_flow(audit, "env.args.names=count-errors")
    assert run.summary["verdict"] == "pass"
    assert [name for name, status in run.checks.items() if status != "pass"] == ["replay", "disjoint_splits"]
    assert len(run.episodes("audit")) < 30
