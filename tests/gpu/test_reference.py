"""conf/sweep/reference.yaml, with a tiny model and the embedded engine."""

import pytest

from flows.launch.sweeps import cells_of, read_sweep
from flows.smoke import smoke
from rollproof import audit
from rollproof.plan import plan, preflight
from tests.command import Folder
from tests.gpu.qwen import save_tiny_qwen
from tests.tiny import DEVICES

CELLS = [("reverse-text", "default"), ("wikispeedia", "default"), ("wikispeedia", "rlm")]


def test_the_three_dry_run_offline_and_each_fits_one_gpu(machine, monkeypatch, tmp_path):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("a dry run used the network"))
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "home"))
    cells = [cell.settings for cell in cells_of(read_sweep("reference", ["engine.gpu_memory_gib=40"]))]
    assert [(each.env.name, each.harness.name) for each in cells] == CELLS
    for settings in cells:
        preflight(settings.model_copy(update={"dry_run": True}))
        assert (settings.model.name, settings.train.steps) == ("Qwen/Qwen3-4B-Instruct-2507", 5)
        stages = "\n".join(plan(settings))
        assert "1 x GPU for the engine and the trainer" in stages and "that fits in 40.0 GiB" in stages


@pytest.fixture(scope="module")
def tiny_qwen(model_folder, tmp_path_factory):
    return save_tiny_qwen(model_folder, tmp_path_factory.mktemp("qwen"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("env, harness", CELLS)
async def test_each_runs(prefect_server, tiny_qwen, tmp_path, env, harness, device):
    """A random model solves nothing, so its groups may be flat. The warm-up makes the trainer take a step."""
    small = [f"hardware.device={device}", "engine=embedded", f"model.name={tiny_qwen}"]
    small += [f"env={env}", f"harness={harness}"]
    small += ["train.tasks_per_step=1", "train.group_size=4", "eval.tasks=1", "sampling.max_tokens=4", "limits.turns=2"]
    small += ["warmup.steps=1", "warmup.tasks_per_step=1", "warmup.lr=1e-3", "checks.truncation_share=1"]
    small += ["env.args.graph=mini", "env.args.min_distance=1", "env.args.max_distance=1"] * (env == "wikispeedia")
    small += [f"checks.waive.{name}=tested with the audit" for name in audit.NAMES]
    (cell,) = cells_of(read_sweep("reference", small))
    settings = cell.settings.model_copy(update={"run": cell.settings.run.model_copy(update={"dir": str(tmp_path)})})
    state = await smoke(settings, return_state=True)
    if not (tmp_path / "summary.json").exists():
        await state.aresult()
    run = Folder(tmp_path)
    assert [run.finding(name)["detail"] for name, status in run.checks.items() if status == "fail"] == []
    held = ("template_extends", "template_keeps_text", "logprobs_agree", "weights_synced", "packing_is_exact")
    assert {name: run.checks[name] for name in held} == dict.fromkeys(held, "pass")
    assert {episode.step for episode in run.episodes("train")} == {1, 2, 3, 4, 5}
    assert settings.train.lora_rank and settings.train.activation_checkpointing
