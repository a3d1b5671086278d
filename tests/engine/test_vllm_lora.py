"""LoRA as an adapter on one real vLLM server. The product starts it, and smokes attach.

The model is a tiny random Qwen3, in bf16 as on a GPU: at this size, a CPU that only emulates bf16 is fast enough.
"""

import pytest
import pytest_asyncio

from flows.launch.compose import compose
from rollproof.checkpoints import Checkpoints
from rollproof.checks.catalogue import RUN_CHECKS
from rollproof.config import TrainSettings
from rollproof.engine import vllm, vllm_weights
from rollproof.engine.interface import Adapter
from rollproof.models import Checkpoint
from rollproof.train.trainer import Trainer
from tests.checks.faults import wrapping
from tests.command import VLLM_PYTHON
from tests.gpu.qwen import save_tiny_qwen
from tests.train.batches import batch

pytestmark = [pytest.mark.servers, pytest.mark.asyncio(loop_scope="module")]


@pytest.fixture(scope="module")
def tiny_folder(model_folder, tmp_path_factory):
    """A checkpoint as a run saves it, so that agreeing logprobs also show that vLLM reads those rightly."""
    base = Checkpoint(save_tiny_qwen(model_folder, tmp_path_factory.mktemp("qwen")), "bfloat16", "cpu")
    trainer = Trainer(base.load(), micro_batch_tokens=64, lora_rank=4)
    trainer.imitate(batch(), 1e-3)
    return Checkpoints(tmp_path_factory.mktemp("run"), TrainSettings(steps=1), trainer, base).save_if_due(1)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def server(tiny_folder, tmp_path_factory):
    own = ["engine=vllm", f"engine.python={VLLM_PYTHON}", f"model.name={tiny_folder}", "train.lora_rank=4"]
    log = tmp_path_factory.mktemp("vllm") / "vllm.log"
    engine = await vllm.start(compose(["hardware=cpu", *own]), Checkpoint(tiny_folder, "bfloat16", "cpu"), log, print)
    assert engine.serves_adapters
    yield engine.connection
    await engine.close()


@pytest.fixture
def run_lora(run_smoke, server, monkeypatch):
    monkeypatch.setenv("THE_KEY", server.key)
    attached = ["engine=vllm", f"engine.base_url={server.url}", "engine.api_key_env=THE_KEY", "engine.adapters=true"]
    lora = ["train.lora_rank=4", "model.dtype=bfloat16"]
    return lambda *overrides: run_smoke(*attached, *lora, *overrides)


async def test_lora_passes_the_smoke_and_leaves_no_adapter(run_lora, server):
    run = await run_lora()
    print(run.finding("weights_synced")["detail"], run.finding("logprobs_agree")["detail"])
    assert [run.finding(name)["detail"] for name in RUN_CHECKS if run.checks[name] != "pass"] == []
    assert "so does one skipped tensor. 3 of 3" in run.finding("weights_synced")["detail"]
    assert run.summary["verdict"] == "pass" and min(run.history("train/grad_norm").values()) > 0
    assert len((await server.call("/v1/models"))["data"]) == 1 and not list(run.path.glob("logs/*adapter*"))


async def test_an_adapter_that_is_applied_only_in_part_is_caught(run_lora, monkeypatch):
    def but_for_one_layer(write, adapter, folder):
        kept = {name: tensor for name, tensor in adapter.tensors.items() if ".1.self_attn.k_proj." not in name}
        write(Adapter(kept, adapter.config), folder)

    wrapping(vllm_weights, "write_adapter", but_for_one_layer)(monkeypatch)
    run = await run_lora("train.steps=1", "train.lr=1e-6")
    print(run.finding("weights_synced")["detail"])
    assert {name for name, status in run.checks.items() if status == "fail"} == {"weights_synced"}


async def test_a_load_that_is_accepted_and_skipped_is_caught(run_lora, monkeypatch):
    written = []

    def the_last_is_stale(write, adapter, folder):
        written.append(adapter)
        write(written[-2] if len(written) == 4 else adapter, folder)  # after two probes and version 0

    wrapping(vllm_weights, "write_adapter", the_last_is_stale)(monkeypatch)
    run = await run_lora("train.steps=1")
    assert run.checks["weights_synced"] == "fail" and "Version 1 changed" in run.finding("weights_synced")["detail"]
