"""The sync probe on adapters and replicas. Embedded engines stand in for servers, so that faults can be planted."""

import copy
from unittest.mock import AsyncMock, Mock

import pytest
import torch

from rollproof import parts
from rollproof.engine.embedded import EmbeddedEngine
from rollproof.engine.interface import Adapter, SampledTokens
from rollproof.probes.adapters import LAYERS_AT_ONCE, perturbed_adapters
from rollproof.probes.sampling import fingerprint
from rollproof.probes.scoring import plain_logprobs
from rollproof.rollout.policy import Policy
from rollproof.train.trainer import Trainer
from tests.tiny import tiny_model

ONE_TENSOR = "base_model.model.model.layers.1.self_attn.k_proj.lora_B.weight"


def merged(base, adapter):
    changes = {f"{name}.weight": adapter.scaling * b @ a for name, (a, b) in adapter.pairs().items()}
    return {name: value + changes.get(name, 0) for name, value in base.items()}


def without(adapter, name):
    return Adapter({**adapter.tensors, name: torch.zeros_like(adapter.tensors[name])}, adapter.config)


@pytest.mark.parametrize(
    "kind, changes",
    [("qwen3", {}), ("opt", {"ffn_dim": 96, "init_std": 0.1})],  # OPT's feed-forward gets rows and tokens flattened
)
def test_each_layer_gets_a_turn_and_shows_when_left_out(kind, changes):
    (model, plain, adapted), ids = (tiny_model(kind, **changes) for _ in range(3)), list(range(3, 60))
    trainer, base = Trainer(adapted, micro_batch_tokens=64, lora_rank=4), copy.deepcopy(model.state_dict())
    like, gaps = Adapter(trainer.adapter(), trainer.adapter_config()), {}

    def logprobs(adapter):
        plain.load_state_dict(merged(base, adapter))
        return plain_logprobs(plain, ids, 48, 0.7)

    for adapter, change in perturbed_adapters(model, like, ids, 0.24):
        assert adapter.tensors.keys() == like.tensors.keys() and change.each_tensor and change.shift >= 0.24
        torch.testing.assert_close(whole := logprobs(adapter), plain_logprobs(model, ids, 48, 0.7), atol=1e-3, rtol=0)
        for name in (name for name, tensor in adapter.tensors.items() if tensor.any()):
            gaps[name] = float((logprobs(without(adapter, name)) - whole).abs().mean())
    assert gaps.keys() == like.tensors.keys() and len(like.pairs()) > LAYERS_AT_ONCE
    assert min(gaps.values()) > 0.08


async def test_a_logprob_that_varies_by_chance_is_no_sign_that_a_load_arrived():
    def answering(*logprobs):
        replies = [SampledTokens([5], [logprob], "length") for logprob in logprobs]
        return Policy(Mock(sample=AsyncMock(side_effect=replies)), 1)

    assert await fingerprint(answering(-1.5, -1.5), [3]) == -1.5
    assert await fingerprint(answering(-1.5, -1.5000001), [3]) is None


class Pair:
    """Two replicas. `fault(adapter, the load's number)` gives what the second really loads, or None."""

    serves_adapters = True

    def __init__(self, fault, model, *options):
        self._base, self._fault, self._loads = copy.deepcopy(model.state_dict()), fault, 0
        self._engines = [EmbeddedEngine(copy.deepcopy(model), *options) for _ in range(2)]
        self.sample, self.complete, self.close = self._engines[0].sample, self._engines[0].complete, self._close

    def replicas(self):
        return self._engines

    async def load_weights(self, weights):
        pytest.fail("LoRA was merged for an engine that takes adapters")

    async def load_adapter(self, adapter):
        self._loads += 1
        for engine, loaded in zip(self._engines, (adapter, self._fault(adapter, self._loads)), strict=True):
            if loaded:
                await engine.load_weights(merged(self._base, loaded))

    async def _close(self):
        for engine in self._engines:
            await engine.close()


@pytest.mark.parametrize(
    "fault, status, words",
    [
        (lambda adapter, _: adapter, "pass", "so does one skipped tensor. 3 of 3"),
        (lambda adapter, _: without(adapter, ONE_TENSOR), "fail", "after loading a deliberately changed copy"),
        (lambda adapter, number: None if number == 6 else adapter, "fail", "Version 2 changed"),  # after 3 probes
    ],
    ids=["none", "one tensor is left out", "only the last load is skipped"],
)
async def test_a_fault_on_a_replica_that_plays_no_episode_is_caught(run_smoke, monkeypatch, fault, status, words):
    monkeypatch.setattr(parts, "EmbeddedEngine", lambda *arguments: Pair(fault, *arguments))
    run = await run_smoke("train.lora_rank=4")
    assert (run.summary["verdict"], run.checks["weights_synced"]) == (status, status)
    assert words in run.finding("weights_synced")["detail"]
