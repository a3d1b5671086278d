import pytest

from rollproof import audit
from rollproof.checks.catalogue import RUN_CHECKS
from rollproof.paths import SHIPPED
from tests.checks.faults import FAULTS, QWEN, REASONING
from tests.tiny import DEVICES

MODELS = ["tiny", pytest.param("smollm2", marks=pytest.mark.acceptance)]


def failing(run):
    return {name for name, status in run.checks.items() if status == "fail"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "overrides",
    [
        ["model.dtype=bfloat16"],
        ["model.dtype=float32"],
        ["train.lora_rank=4", "train.lr=1e-5"],
        ["train.lr=1e-6"],
        ["train.embeddings=true", "sampling.temperature=1"],
    ],
)
async def test_without_a_fault_every_check_passes(run_smoke, model, overrides, device):
    run = await run_smoke(*overrides, f"hardware.device={device}", model=model)
    assert [run.finding(name)["detail"] for name in RUN_CHECKS if run.checks[name] != "pass"] == []
    assert run.metrics["train/served_changed"] > 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name, model",
    [(name, "tiny") for name, fault in FAULTS.items() if not fault.needs_real_model]
    + [pytest.param(name, "smollm2", marks=pytest.mark.acceptance) for name in FAULTS],
)
async def test_a_planted_fault_is_caught_by_its_check(run_smoke, monkeypatch, name, model, device):
    fault = FAULTS[name]
    fault.plant(monkeypatch)
    run = await run_smoke(*fault.overrides, f"hardware.device={device}", model=model)
    finding = run.finding(fault.check)
    assert (finding["status"], run.summary["verdict"]) == (fault.status, fault.status), finding["detail"]
    assert failing(run) <= {fault.check, *fault.also}
    assert finding["cause"] and finding["fix"]
    if place := finding["place"]:
        stored = [episode for store in (run.path / "episodes").iterdir() for episode in run.episodes(store.name)]
        (episode,) = [episode for episode in stored if episode.episode_id == place["episode_id"]]
        if place["token"] is not None:
            call = episode.calls[place["call"]]
            assert place["token"] < call.prompt_tokens + call.response_tokens


def test_every_check_has_a_fault_and_the_manual_lists_them():
    assert {fault.check for fault in FAULTS.values()} == set(RUN_CHECKS)
    rows = (SHIPPED / "docs/checks.md").read_text().splitlines()
    for name, fault in FAULTS.items():
        assert any(f"`{fault.check}`" in row and name in row.replace("`", "") for row in rows), name
    assert all(any(f"`{name}`" in row for row in rows) for name in audit.NAMES)


async def test_a_template_that_strips_reasoning_is_reported_and_is_no_fault(run_smoke, monkeypatch):
    QWEN(monkeypatch)
    run = await run_smoke(*REASONING)
    assert run.summary["verdict"] == "pass"
    assert "rewrote the history 4 times" in run.finding("template_extends")["detail"]
