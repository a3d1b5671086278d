"""`flows.evaluate`, with real Prefect, MLflow and environment processes."""

import asyncio
import collections
import signal
import time

import pytest

from flows.evaluate import evaluate
from flows.launch.compose import compose
from rollproof.errors import ConfigError
from rollproof.paths import home
from rollproof.plan import preflight
from rollproof.store import batch
from tests.api_server import api_server, refusal, reply
from tests.command import TOY_ENV, Folder, finish, start

KEY = "sk-test-fedcba9876543210"
WORDS = ["env=reverse-text", "env.args.unit=word"]


def solved(body):
    return f"<reversed_text>{' '.join(reversed(body['messages'][-1]['content'].split()))}</reversed_text>"


@pytest.fixture
def run_eval(prefect_server, tmp_path):
    async def run(*overrides):
        folder = Folder(tmp_path / "run")
        state = await evaluate(
            compose(["hardware=cpu", "run.traces=0", *overrides, f"run.dir={folder.path}"], "evaluate"),
            return_state=True,
        )
        if state.name.lower() not in ("pass", "fail", "inconclusive"):
            await state.aresult()
        return folder

    return run


async def test_a_pass_a_timeout_and_an_error_score_a_third_and_a_resume_plays_only_the_error(run_eval):
    fates = ["pass", "slow", "error", "pass"]

    async def model(body):
        fate = fates.pop(0)
        await asyncio.sleep(60 * (fate == "slow"))
        return refusal(400, "No.") if fate == "error" else solved(body)

    with api_server(model) as server:
        sizes = ["eval.tasks=1", "eval.attempts=3", "engine.concurrency=1", "limits.seconds=3"]
        run = await run_eval(*WORDS, *server.overrides, *sizes)
        results, first_id = run.summary["results"], run.summary["mlflow_run_id"]
        assert results["reward"]["mean"] == run.metrics["eval/reward"] == pytest.approx(1 / 3)
        assert results["counts"] == {"planned": 3, "scored": 2, "truncated": 1, "errored": 1}
        assert results["pass_at"] == pytest.approx({"1": 1 / 3, "2": 2 / 3, "3": 1})
        assert (run.summary["verdict"], run.checks["errors_in_budget"]) == ("fail", "fail")

        run = await run_eval("run.resume=true")
    assert run.summary["results"]["counts"] == {"planned": 3, "scored": 3, "truncated": 1, "errored": 0}
    assert (run.summary["verdict"], run.metrics["eval/reward"]) == ("pass", pytest.approx(2 / 3))
    assert server.requests[3] == server.requests[2] and len(run.episodes("eval")) == 3
    assert run.mlflow_run.info.run_id == first_id and run.mlflow_run.data.tags["verdict"] == "pass"


async def test_an_eval_can_grow_but_not_change(run_eval, monkeypatch):
    monkeypatch.setattr(batch, "FILE_EPISODES", 2)
    with api_server(solved) as server:
        await run_eval(*WORDS, *server.overrides, "eval.tasks=3")
        run = await run_eval("run.resume=true", "eval.tasks=4", "eval.attempts=2")
        assert len(server.requests) == len({episode.episode_id for episode in run.episodes("eval")}) == 8
        for change, words in [("sampling.temperature=0.3", "was 0.8, and is now 0.3"), ("eval.tasks=2", "may grow")]:
            with pytest.raises(ConfigError, match=words):
                await run_eval("run.resume=true", change)
    assert len(run.episodes("eval")) == 8 and run.summary["results"]["counts"]["scored"] == 8


async def test_a_checkpoint_is_scored_as_text_and_other_weights_cannot_resume_its_run(run_eval, tiny_folder, tmp_path):
    (checkpoint := tmp_path / "checkpoint").mkdir()
    for file in tiny_folder.iterdir():
        (checkpoint / file.name).write_bytes(file.read_bytes())
    run = await run_eval(*WORDS, f"model.name={checkpoint}", "eval.tasks=3", "sampling.max_tokens=4")
    assert run.summary["results"]["tokens"]["response"] == 12 and not (run.path / "episodes/train").exists()
    assert (run.summary["verdict"], run.metrics["eval/truncated/generation"]) == ("pass", 1)
    weights = checkpoint / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ConfigError, match="weights_sha256"):
        await run_eval("run.resume=true", "eval.attempts=2")
    assert run.summary["results"]["counts"]["planned"] == 3


@pytest.mark.parametrize(
    "grading, failing", [("flat", {"reference_reward"}), ("huge", {"idle_reward", "model_rewards_in_range"})]
)
async def test_broken_tasks_are_reported_apart(run_eval, grading, failing):
    with api_server(lambda _: reply("Hi", usage=None)) as server:
        run = await run_eval(*TOY_ENV, f"+env.args.grading={grading}", *server.overrides, "eval.tasks=2")
    assert {name for name, status in run.checks.items() if status == "fail"} == failing
    assert all(task["broken"] for task in run.summary["results"]["tasks"])
    assert set(run.summary["results"]["tokens"].values()) == {None}


def test_killed_and_resumed_it_has_each_attempt_once_and_the_key_is_nowhere(tmp_path):
    stalled = True

    async def model(body):
        await asyncio.sleep(600 * (stalled and len(server.requests) > 12))
        return f"{solved(body)} {KEY}"

    with api_server(model, KEY) as server:
        overrides = [*WORDS, *server.overrides, "engine.api_key_env=THE_KEY", "eval.tasks=10", "eval.attempts=3"]
        overrides += [f"run.dir={tmp_path}", "run.resume=true"]
        with start(*overrides, flow="evaluate", THE_KEY=KEY) as process:
            while not list(tmp_path.glob("episodes/eval/*.parquet")):
                assert process.poll() is None, process.stdout.read()
                time.sleep(0.05)
            process.send_signal(signal.SIGKILL)
        kept, stalled = len(Folder(tmp_path).episodes("eval")), False
        server.requests.clear()
        status, output = finish(start(*overrides, flow="evaluate", THE_KEY=KEY))
    run = Folder(tmp_path)
    assert (status, len(server.requests), run.metrics["eval/reward"]) == (0, 30 - kept, 1) and 0 < kept <= 12
    assert set(collections.Counter(episode.task_id for episode in run.episodes("eval")).values()) == {3}
    assert "30 planned, 30 scored" in output and "pass@3 1.000" in output and KEY not in output
    assert KEY not in repr(run.episodes("eval"))
    files = [*tmp_path.rglob("*"), *(home() / "mlflow").rglob("*"), *(home() / "prefect").rglob("*")]
    assert [file for file in files if file.is_file() and KEY.encode() in file.read_bytes()] == []


def test_by_default_a_request_that_hangs_uses_up_its_tries_before_the_episodes_time():
    settings = compose(["hardware=cpu", "engine=api", "engine.base_url=http://127.0.0.1:1"], "evaluate")
    assert settings.limits.seconds > (settings.engine.retries + 1) * settings.engine.request_seconds


@pytest.mark.parametrize(
    "flow, overrides, words",
    [
        ("smoke", ["engine=api", "engine.base_url=http://127.0.0.1:1"], "flows.evaluate"),
        ("evaluate", ["engine=api"], "needs engine.base_url"),
        ("evaluate", ["train.steps=2"], "trains nothing"),
        ("evaluate", ["run.resume=true"], "needs run.dir"),
        ("evaluate", ["engine=api", "engine.base_url=http://127.0.0.1:1", "engine.args.logprobs=true"], "text only"),
        ("evaluate", ["engine=api", "engine.base_url=http://127.0.0.1:1", f"engine.api_key_env={KEY}"], "not the key"),
        ("evaluate", ["engine=api", "engine.base_url=http://127.0.0.1:1", "engine.api_key_env=UNSET"], "is not set"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(flow, overrides, words):
    with pytest.raises(ConfigError, match=words) as raised:
        preflight(compose(["hardware=cpu", *overrides], flow))
    assert KEY not in str(raised.value)
