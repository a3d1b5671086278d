"""The command itself, with real Prefect, MLflow, git, Monty and SmolLM2-135M."""

import contextlib
import signal
import socket
import sqlite3
import time

import pandas as pd
import psutil
import pytest
import yaml

from rollproof.episode import CAUSES
from rollproof.paths import SHIPPED, home
from tests.command import SNAP, TOY, VLLM_PYTHON, Folder, mlflow_client, needs_snap, smoke, start
from tests.pins.repos import superproject


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    """The default smoke at its full size, with wikispeedia as a submodule that is not initialised yet."""
    folder = tmp_path_factory.mktemp("default")
    repository = superproject(folder, SHIPPED / "envs/wikispeedia", "packages/wikispeedia", initialised=False)
    status, output = smoke("env=wikispeedia", "harness=rlm", f"env.path={repository.package}", f"run.dir={folder}/run")
    assert status == 0
    return Folder(folder / "run"), output, repository.commit


def test_the_default_smoke_passes_with_real_gradient_steps(default_run):
    run, output, _ = default_run
    assert (run.summary["verdict"], run.summary["format_version"]) == ("pass", 2)
    assert max(run.history("train/grad_norm").values()) > 0
    episodes = run.episodes("train")
    assert [episode.task["distance"] for episode in episodes].count(2) == len(episodes) / 2
    assert any(episode.advantage and episode.metrics["clicks"] >= 2 for episode in episodes)
    summary = output[output.index("PASS") :]
    assert all(name in summary for name in [*run.checks, "step 5", "eval before", str(run.path)])


def test_its_records_hold_each_episode_once_at_the_intended_version(default_run):
    run, _, _ = default_run
    train, evaluated = (pd.read_parquet(run.path / "episodes" / store) for store in ("train", "eval"))
    assert train.episode_id.is_unique and train.groupby("step").size().to_dict() == dict.fromkeys(range(1, 6), 32)
    assert evaluated.groupby(["stage", "step"]).size().to_dict() == {("eval_before", 0): 32, ("eval", 5): 32}
    assert "tokens" not in evaluated and not set(train.task_id) & set(evaluated.task_id)
    assert all(call.version == episode.step - 1 for episode in run.episodes("train") for call in episode.calls)
    assert all(call.version == episode.step for episode in run.episodes("eval") for call in episode.calls)
    assert run.history("train/reward") == pytest.approx(train.groupby("step").reward.mean().to_dict())
    assert run.history("train/truncated") == pytest.approx(train.groupby("step").truncated.mean().to_dict())


def test_mlflow_has_the_submodules_commit_the_metrics_and_the_trajectories(default_run, tmp_path):
    run, _, commit = default_run
    tracked = run.mlflow_run
    assert (tracked.info.status, tracked.info.run_id) == ("FINISHED", run.summary["mlflow_run_id"])
    assert (tracked.data.params["pins.env.commit"], tracked.data.params["harness.name"]) == (commit, "rlm")
    pins = yaml.safe_load((run.path / "config.yaml").read_text())["pins"]
    assert (pins["env"]["commit"], len(pins["model"]["revision"])) == (commit, 40)
    names = ["reward", "errors", "truncated", "truncated_calls", "turns", "clicks", *(f"truncated/{c}" for c in CAUSES)]
    names += [f"response_tokens/{statistic}" for statistic in ("mean", "p50", "p95", "max")]
    for key in (f"{stage}/{name}" for stage in ("train", "eval_before", "eval") for name in names):
        assert tracked.data.metrics[key] == pytest.approx(run.metrics[key])
    mlflow_client().download_artifacts(tracked.info.run_id, "", str(tmp_path))
    for file in [run.path / "summary.json", run.path / "config.yaml", *run.path.glob("episodes/*/*")]:
        assert (tmp_path / file.relative_to(run.path)).read_bytes() == file.read_bytes()


def test_prefect_has_the_flow_and_its_tasks(default_run):
    flow_run = default_run[0].mlflow_run.data.tags["prefect_flow_run_id"]
    with contextlib.closing(sqlite3.connect(home() / "prefect/prefect.db")) as database:
        (state,) = database.execute("select state_type from flow_run where id = ?", [flow_run]).fetchone()
        tasks = database.execute("select name, state_type from task_run where flow_run_id = ?", [flow_run]).fetchall()
    assert {state, *(state for _, state in tasks)} == {"COMPLETED"}
    assert sum(name.startswith("roll_out") for name, _ in tasks) == 5


def test_a_multirun_gives_each_run_its_verdict_and_exits_with_the_worst(tmp_path, tiny_folder):
    sweep = ["+env.args.grading=varied,flat,broken", f"run.dir={tmp_path}/${{env.args.grading}}", "train.lora_rank=4"]
    status, output = smoke("-m", *TOY, *sweep, f"model.name={tiny_folder}", "train.lr=1e-3")
    varied, flat, broken = (Folder(tmp_path / name) for name in ("varied", "flat", "broken"))
    assert [run.summary["verdict"] for run in (varied, flat, broken)] == ["pass", "inconclusive", "fail"]
    assert (flat.checks["learning_signal"], broken.checks["errors_in_budget"]) == ("inconclusive", "fail")
    assert status == 1 and "the grader is broken" in " ".join(output.split())


def test_an_inconclusive_run_exits_3_even_if_nobody_reads_its_output(tmp_path, tiny_folder):
    flat = ["train.steps=0", "+env.args.grading=flat", f"model.name={tiny_folder}"]
    with start(*TOY, *flat, f"run.dir={tmp_path}") as process:
        process.stdout.close()
    assert (process.returncode, Folder(tmp_path).checks["learning_signal"]) == (3, "inconclusive")


def test_a_run_that_breaks_exits_4_without_a_verdict(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nobody = ["engine=vllm", f"engine.base_url=http://127.0.0.1:{unused.getsockname()[1]}", "train.steps=0"]
        status, output = smoke(*TOY, *nobody, f"run.dir={tmp_path}")
    assert (status, Folder(tmp_path).mlflow_run.info.status) == (4, "FAILED")
    assert "is down" in output and not (tmp_path / "summary.json").exists()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_keeps_finished_episodes_and_leaves_no_process(tmp_path, sent):
    with start(
        "harness=rlm", "warmup.steps=0", "eval.tasks=140", "engine.concurrency=2", f"run.dir={tmp_path}"
    ) as process:
        try:
            while not list(tmp_path.glob("episodes/eval/*.parquet")):
                assert process.poll() is None, process.stdout.read()
                time.sleep(0.05)
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(sent)
            print(process.communicate(timeout=60)[0])
        finally:
            process.kill()
    assert len(children) >= 4  # Prefect's server and its lifeline, the environment, a sandbox
    _, alive = psutil.wait_procs(children, timeout=20 if sent == signal.SIGKILL else 2)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    run = Folder(tmp_path)
    assert 0 < len(run.episodes("eval")) < 140 and not (tmp_path / "summary.json").exists()
    assert (process.returncode, run.mlflow_run.info.status) == (-sent if sent == signal.SIGKILL else 4, "KILLED")


@pytest.mark.servers
@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param([*TOY, "+env.args.turns=2"], id="small"),
        pytest.param(["harness=rlm"], id="default", marks=pytest.mark.acceptance),
        pytest.param(
            ["harness=rlm", "env.args.graph=snap", f"env.args.data_dir={SNAP}"],
            id="real graph",
            marks=[pytest.mark.acceptance, needs_snap],
        ),
    ],
)
def test_a_smoke_of_the_real_model_passes_on_vllm(tmp_path, overrides):
    status, _ = smoke(*overrides, "engine=vllm", f"engine.python={VLLM_PYTHON}", f"run.dir={tmp_path}")
    assert status == 0 and max(Folder(tmp_path).history("train/grad_norm").values()) > 0
    assert not [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if "vllm.entrypoints.cli.main" in (process.info["cmdline"] or [])
        and (process.info["environ"] or {}).get("ROLLPROOF_HOME") == str(home())  # another worker may have its own
    ]
