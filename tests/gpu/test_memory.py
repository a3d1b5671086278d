"""The estimate against real models and tensors, and what a dry run makes of it."""

import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from rollproof.config import ModelSettings
from rollproof.engine.embedded import EmbeddedEngine
from rollproof.engine.interface import Request
from rollproof.errors import ConfigError
from rollproof.gpu.estimate import activation_bytes, engine_parts, trainer_parts
from rollproof.gpu.needs import check_memory
from rollproof.gpu.shape import FAMILIES, SHIPPED_SHAPES, find_shape, read_shape
from rollproof.plan import preflight
from rollproof.train.trainer import Trainer
from tests.gpu.machine import needs, on_gpu
from tests.tiny import episode, tiny_model

EXPERTS = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
}
TOKENS = 256
SMALL = [f"limits.context_tokens={TOKENS}", f"train.micro_batch_tokens={TOKENS}", "sampling.max_tokens=8"]


def shape_of(model, folder):
    model.config.save_pretrained(folder)
    return read_shape(folder)


def held(tensors):
    return sum({each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in tensors}.values())


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("kind", FAMILIES)
def test_the_count_is_the_real_models(tmp_path, kind, tied):
    model = tiny_model(kind, tie_word_embeddings=tied, **EXPERTS.get(kind, {}))
    assert shape_of(model, tmp_path).parameters == pytest.approx(model.num_parameters(), rel=0.005)


def test_the_shipped_shapes(model_folder):
    assert read_shape(model_folder) == SHIPPED_SHAPES["HuggingFaceTB/SmolLM2-135M-Instruct"]
    shipped = ["smollm2-135m", "smollm2-360m", "qwen3-0.6b", "qwen3-4b"]
    counts = [SHIPPED_SHAPES[on_gpu(f"model={name}").model.name].parameters for name in shipped]
    assert counts == pytest.approx([135e6, 362e6, 596e6, 4022e6], rel=0.005)
    with torch.device("meta"):
        real = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model_folder))
    assert counts[0] == real.num_parameters()


@pytest.mark.parametrize(
    "kind, dtype, rank, embeddings",
    [
        ("qwen3", torch.bfloat16, 4, False),
        ("qwen3", torch.bfloat16, None, False),
        ("qwen3", torch.bfloat16, None, True),
        ("qwen3", torch.float32, None, False),
        ("qwen3_moe", torch.bfloat16, 4, False),
    ],
)
def test_the_trainers_tensors_weigh_what_is_estimated(tmp_path, kind, dtype, rank, embeddings):
    model = tiny_model(kind, dtype=dtype, **EXPERTS.get(kind, {}))
    settings = on_gpu(*SMALL, f"train.lora_rank={rank or 'null'}", f"train.embeddings={embeddings}")
    parts = trainer_parts(settings, shape_of(model, tmp_path), dtype.itemsize)
    trainer = Trainer(model, micro_batch_tokens=TOKENS, lora_rank=rank, embeddings=embeddings)
    masters, gradients = trainer.optimiser.masters, []
    trainer.optimiser._adam.register_step_pre_hook(lambda *_: gradients.extend(each.grad for each in masters.values()))
    trainer.imitate([episode(([3, 4], [5, 6]))], 1e-3)
    moments = [trainer.optimiser.state_of(each)[name] for each in masters for name in ("exp_avg", "exp_avg_sq")]
    measured = [held([*model.parameters(), *masters.values()]), held(gradients), held(moments)]
    estimated = [parts["weights"] + parts["master weights"], parts["gradients"], parts["optimiser"]]
    assert estimated == pytest.approx(measured, rel=0.005)


@pytest.mark.parametrize("kind, rank", [("qwen3", 4), ("qwen3", None), ("llama", 4), ("qwen3_moe", None)])
def test_a_layer_keeps_about_what_is_estimated_for_the_backward_pass(tmp_path, kind, rank, monkeypatch):
    monkeypatch.setattr("rollproof.train.attention.KEPT_TOKENS", 0)  # so that the CPU attends as a GPU does

    def sizes(layers, checkpointing):
        model = tiny_model(kind, dtype=torch.bfloat16, num_hidden_layers=layers, **EXPERTS.get(kind, {}))
        settings = on_gpu(*SMALL, f"train.activation_checkpointing={checkpointing}")
        estimate, kept = activation_bytes(settings, shape_of(model, tmp_path), 2), []
        trainer = Trainer(model, micro_batch_tokens=TOKENS, lora_rank=rank, activation_checkpointing=checkpointing)
        with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each):
            trainer.imitate([episode(([3] * (TOKENS - 1), [5]))], 1e-3)
        return torch.tensor([estimate, held([*kept, *model.parameters()]) - held(model.parameters())])

    for checkpointing in (False, True):
        estimated, measured = (sizes(3, checkpointing) - sizes(2, checkpointing)).tolist()
        print(kind, rank, checkpointing, estimated / measured)
        assert 0.9 < estimated / measured < 1.4


async def test_the_embedded_engines_cache_is_within_the_estimate(tmp_path):
    model = tiny_model(dtype=torch.bfloat16)
    parts = engine_parts(on_gpu(*SMALL, "engine=embedded", "engine.concurrency=3"), shape_of(model, tmp_path), 2)
    engine = EmbeddedEngine(model, str, 3, TOKENS)
    await engine.sample(Request([3] * (TOKENS - 1), 1, 1.0, 0, frozenset()))
    cache = [states for layer in engine._scheduler.cache._layers.values() for states in layer]
    assert [parts["weights"], parts["KV cache"]] == pytest.approx([held(model.parameters()), held(cache)], rel=0.005)


def test_more_gpus_each_need_less():
    one, four = (
        needs("train.lora_rank=null"),
        needs("train.lora_rank=null", "train.ranks=2", "engine.tensor_parallel=4"),
    )
    assert four.trainer["optimiser"] * 2 == one.trainer["optimiser"]
    assert [four.engine[part] * 4 for part in ("weights", "KV cache")] == [
        one.engine["weights"],
        one.engine["KV cache"],
    ]


def test_without_a_gpu_only_a_stated_size_is_refused(machine):
    lines = check_memory(on_gpu("train.lora_rank=null", "limits.context_tokens=200000"))
    assert all(part in "".join(lines) for part in ("master weights", "optimiser", "activations", "KV cache"))
    assert "engine.gpu_memory_gib" in lines[-1]
    assert check_memory(on_gpu("engine.gpu_memory_gib=40"))[-1] == "that fits in 40.0 GiB"
    assert check_memory(on_gpu("train.lora_rank=null", "engine.gpu_memory_gib=140"))[-1] == "that fits in 140.0 GiB"
    assert "not estimated" in check_memory(on_gpu("engine.gpu_memory_gib=1", "engine.check_memory=false"))[-1]


@pytest.mark.parametrize(
    "overrides, advice, cure",
    [
        ("train.lora_rank=null", "set train.lora_rank=16", "train.lora_rank=16"),
        ("limits.context_tokens=65536", r"lower limits.context_tokens \(now 65536", "limits.context_tokens=4096"),
        ("train.micro_batch_tokens=65536", "lower train.micro_batch_tokens", "train.micro_batch_tokens=4096"),
        ("train.activation_checkpointing=false", "checkpointing=true", "train.activation_checkpointing=true"),
        ("engine.gpu_memory_share=0.9", "lower engine.gpu_memory_share", "engine.gpu_memory_share=0.4"),
        ("engine.gpu_memory_share=0.1", "raise engine.gpu_memory_share", "engine.gpu_memory_share=null"),
        ("engine=embedded", "lower engine.concurrency", "engine.concurrency=4"),
        ("engine.replicas=2", "needs 2 GPUs, and 1 can be seen", "engine.replicas=1"),
        ("engine.tensor_parallel=3", "does not divide", "engine.tensor_parallel=1"),
        ("model.dtype=float32", "engine.adapters=false|model.dtype=bfloat16", "model.dtype=bfloat16"),
        ("engine.routed_experts=true", "no mixture of experts", "engine.routed_experts=false"),
    ],
)
def test_what_cannot_fit_this_machine_is_refused_with_advice_that_works(machine, overrides, advice, cure):
    machine.has(1, total=40)  # what is free now is for the run to wait for
    with pytest.raises(ConfigError, match=advice):
        preflight(on_gpu(overrides, "dry_run=true"))
    assert check_memory(on_gpu(overrides, cure))[-1] == "that fits this machine"


def test_a_model_that_is_not_known_is_not_refused(machine, tmp_path):
    machine.has(1, total=1)
    assert "unknown" in check_memory(on_gpu("model.name=team/not-in-the-cache"))[-1]
    for text in ("{", "[]", json.dumps({"model_type": "mamba"}), json.dumps({"model_type": "llama"})):
        (tmp_path / "config.json").write_text(text)
        assert find_shape(ModelSettings(name=str(tmp_path))) is None
