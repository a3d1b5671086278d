"""A run that stops and goes on, against one that never stopped."""

import contextlib
import resource
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file

from flows.evaluate import evaluate
from flows.launch.compose import compose
from flows.smoke import smoke
from rollproof import load_run
from rollproof.checkpoints import Checkpoints
from rollproof.engine.embedded import EmbeddedEngine, scheduler
from rollproof.errors import ConfigError, RunError
from rollproof.journal import Journal
from rollproof.report.tracking.record import read_metrics
from rollproof.train.trainer import Trainer
from tests.checks.faults import FAULTS
from tests.command import TOY, TOY_ENV, Folder

# One episode at a time, or what shares the engine's batch would change the last bits of a logprob.
EXACT = ["engine.concurrency=1", "warmup.steps=1", "sampling.max_tokens=8", "train.group_size=3", "model.dtype=float32"]


@pytest.fixture
def sit(prefect_server, tiny_folder, tmp_path):
    """One sitting of the run in a folder. A later one is told only what changes."""

    async def run(name, *overrides):
        folder = Folder(tmp_path / name)
        first = ["hardware=cpu", *TOY, f"model.name={tiny_folder}", "train.lr=1e-3"]
        settings = compose(
            [*(["run.resume=true"] if folder.path.exists() else first), f"run.dir={folder.path}", *overrides]
        )
        state = await smoke(settings, return_state=True)
        if state.name not in ("Pass", "Fail", "Inconclusive"):
            await state.aresult()
        return folder

    return run


@contextlib.contextmanager
def breaking(owner, method, when, fault, message):
    """The run must end in this message, and in the command that resumes it."""
    original = getattr(owner, method)

    def planted(*arguments):
        return fault(lambda: original(*arguments)) if when(*arguments[1:]) else original(*arguments)

    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(RunError, match=f"(?s){message}.*run.resume=true run.dir="),
    ):
        patch.setattr(owner, method, planted)
        yield


def allocate_too_much(_work):
    torch.empty(2**60, dtype=torch.uint8)


def die(_work):
    raise RunError("It died")


def on_a_full_disk(work):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8_000_000, limits[1]))
    try:
        return work()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def episodes(run):
    stored = list(load_run(run.path).episodes("warmup", "train", "eval", "probe"))
    assert set(Counter(episode.episode_id for episode in stored).values()) == {1}
    return {e.episode_id: (e.task_id, e.reward, e.messages) for e in stored if (e.stage, e.step) != ("probe", 2)}


def points(run):
    logged = [point for point in read_metrics(run.path) if not point.name.startswith("time/")]
    assert set(Counter((point.name, point.step) for point in logged).values()) == {1}
    return {
        (p.name, p.step): p.value
        for p in logged
        if p.name.startswith(("train/", "warmup/")) and "seconds" not in p.name
    }


def tensors(run):
    folder = run.path / "checkpoints/step-00004"
    return {str(file.relative_to(folder)): load_file(file) for file in folder.rglob("*.safetensors")}


async def test_four_steps_equal_two_and_two_whatever_breaks_on_the_way(sit, monkeypatch):
    # A prefix that one run finds cached, and the other computes in a new engine, would differ in its last bits.
    monkeypatch.setattr(scheduler, "shared_length", lambda *_: 0)
    straight = await sit("straight", *EXACT, "train.steps=4", "train.checkpoint_steps=4")
    run = await sit("parts", *EXACT, "train.steps=2")
    mlflow_run = run.summary["mlflow_run_id"]
    assert [file.name for file in run.path.glob("checkpoints/*/*") if file.is_dir()] == []  # so all is computed again

    requests = iter(range(1000))
    with breaking(EmbeddedEngine, "sample", lambda _: next(requests) == 4, die, "It died"):
        await sit("parts", "train.steps=4", "train.checkpoint_steps=3")
    assert 0 < sum(episode.step == 3 for episode in run.episodes("train")) < 6
    with breaking(
        Journal, "write", lambda *fact: fact[:2] == ("sync", 3), allocate_too_much, "lower train.micro_batch"
    ):
        await sit("parts")
    with breaking(Checkpoints, "save_if_due", lambda step: step == 4, on_a_full_disk, "disk is full.*checkpoints_kept"):
        await sit("parts", "train.checkpoint_steps=1")
    assert max(folder.name for folder in (run.path / "checkpoints").iterdir()) == "step-00003"
    await sit("parts")

    assert run.checks == straight.checks and run.summary["verdict"] == "pass"
    assert episodes(run) == episodes(straight)
    assert points(run) == pytest.approx(points(straight), rel=1e-4, abs=1e-6)
    assert any(name.startswith("optimiser/") for name in tensors(run))
    torch.testing.assert_close(tensors(run), tensors(straight), rtol=0, atol=0)
    assert run.metrics.keys() >= {name for name in straight.metrics if not name.startswith("time/")}
    assert (run.summary["mlflow_run_id"], run.mlflow_run.info.status) == (mlflow_run, "FINISHED")
    assert {episode.step for episode in run.episodes("eval_earlier")} == {2}

    for override, message in (
        ("train.steps=3", "has reached step 4"),
        ("eval.tasks=3", "must stay"),
        ("train.lr=1", "train.lr was"),
    ):
        with pytest.raises(ConfigError, match=message):
            await sit("parts", override)
        assert run.summary["verdict"] == "pass"


@pytest.mark.parametrize(
    "name",
    [
        "it draws at another temperature than it reports",
        *(
            pytest.param(name, marks=pytest.mark.servers)
            for name in ("one tensor is skipped", "the loss has the wrong sign")
        ),
    ],
)
async def test_a_fault_of_an_earlier_sitting_still_fails_the_run(sit, name):
    fault = FAULTS[name]
    with pytest.MonkeyPatch.context() as patch:
        fault.plant(patch)
        if fault.check == "sampling_is_fair":  # only the probe of a finished run shows it
            await sit("run")
        else:
            with breaking(Trainer, "reinforce", lambda batch, *_: batch[0].step == 2, die, "It died"):
                await sit("run", "train.steps=2")
    run = await sit("run", "train.steps=2")
    assert (run.checks[fault.check], run.summary["verdict"]) == ("fail", "fail")


@pytest.mark.servers
async def test_a_run_without_steps_grows_and_its_lora_checkpoint_is_evaluated(sit, tmp_path):
    await sit("run", "train.steps=0", "train.lora_rank=4", *EXACT, "warmup.steps=0")
    run = await sit("run", "train.steps=2")
    assert run.summary["verdict"] == "pass"
    options = [*TOY_ENV, "eval.tasks=2", "eval.temperature=null", "sampling.max_tokens=8", "model.dtype=float32"]
    options += [f"model.name={run.path}/checkpoints/step-00002", f"run.dir={tmp_path}/eval"]
    await evaluate(compose(["hardware=cpu", *options], "evaluate"), return_state=True)
    scored = Folder(tmp_path / "eval").episodes("eval")
    assert len(scored) == 2 and all(episode.error is None and episode.calls for episode in scored)
