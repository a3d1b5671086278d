"""Each way to attend over a tree, against the plain one."""

import random
import sys

import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rollproof.train import attention, flex
from rollproof.train.packing import pack
from tests.tiny import DEVICES, VOCABULARY, episode, plain_logprobs, tiny_model
from tests.train.batches import MIXTURE, TEMPERATURE, batch
from tests.train.test_trainer import padded_gradient, trainer_for, tree_gradient


def ids(count, seed):
    return random.Random(seed).choices(range(VOCABULARY), k=count)


def group(prompt, replies):
    return [episode((ids(prompt, 0), ids(size, n)), advantage=n - 1.5) for n, size in enumerate(replies, 1)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind, kept", [("segments", 0), ("segments", 1024), ("dense", 0)])
def test_the_gradient_equals_the_padded_one_however_the_tree_is_cut(kind, kept, device, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_TOKENS", {device: 7})
    monkeypatch.setattr(attention, "MIXED_TOKENS", 9)
    monkeypatch.setattr(attention, "KEPT_TOKENS", kept)
    (row,) = pack(batch(), 4096, sys.maxsize)
    assert {block.is_chain for block in attention.Segments(row, torch.device(device)).blocks} == {True, False}
    expected = padded_gradient(tiny_model(device=device), batch())
    trainer = trainer_for(tiny_model(device=device), attention=kind, activation_checkpointing=True)
    assert (tree_gradient(trainer, batch()) - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lora_rank", [None, 4])
def test_a_mixture_of_experts_trains_in_bf16(lora_rank, device):
    exact, rounded = (
        trainer_for(tiny_model("qwen3_moe", device, dtype, **MIXTURE), lora_rank=lora_rank)
        for dtype in (torch.float32, torch.bfloat16)
    )
    gradients = [tree_gradient(trainer, batch(), clip=0.999) for trainer in (exact, rounded)]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95
    tiny_model("qwen3_moe", **MIXTURE).load_state_dict(rounded.weights())


@pytest.mark.parametrize("kept", [0, 1024])
def test_in_bf16_large_scores_lose_no_precision(kept, monkeypatch):
    monkeypatch.setattr(attention, "KEPT_TOKENS", kept)
    (row,) = pack(group(300, [5, 290, 130, 3]), 4096, sys.maxsize)
    torch.manual_seed(0)
    rounded = [
        (torch.randn(1, heads, len(row.ids), 64) + shift).bfloat16() for heads, shift in ((4, 3), (2, 3), (2, 0))
    ]
    pull, results = torch.randn(rounded[0].shape), []
    for dtype in (torch.bfloat16, torch.float32):
        inputs = [each.to(dtype, copy=True).requires_grad_() for each in rounded]
        attended = attention.Segments(row, torch.device("cpu"))(*inputs, None)
        results.append([attended, *torch.autograd.grad((attended * pull).sum(), inputs)])
    # Scores are near 72, where bf16 has steps of 0.5.
    assert max((found - exact).norm() / exact.norm() for found, exact in zip(*results, strict=True)) < 0.02


def test_flex_lists_exactly_the_blocks_that_see_each_other():
    (row,) = pack(group(300, [5, 290, 130, 3]), 4096, sys.maxsize)
    mask = flex.Flex(row, torch.device("cpu")).mask
    index = torch.arange(mask.shape[-1])
    blocks = mask.mask_mod(0, 0, index[:, None], index).unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
    assert torch.equal(mask.to_dense()[0, 0].bool(), blocks.any((1, 3)))
    full = [
        at[:count].tolist() for count, at in zip(mask.full_kv_num_blocks[0, 0], mask.full_kv_indices[0, 0], strict=True)
    ]
    assert full == [each.nonzero()[:, 0].tolist() for each in blocks.all((1, 3))] and any(full)


@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
def test_flex_gives_the_models_own_logprobs(monkeypatch):
    monkeypatch.setattr(flex, "_kernel", lambda: flex_attention)  # compiling for the CPU takes half a minute
    episodes = group(140, [5, 130, 3])
    trainer_for(tiny_model(), attention="flex").measure(episodes, TEMPERATURE)
    for tokens in (each.tokens[0] for each in episodes):
        alone = plain_logprobs(tiny_model(), tokens.prompt_ids, tokens.sampled_ids, TEMPERATURE)
        assert tokens.trainer_logprobs == pytest.approx(alone.tolist(), abs=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda_the_gradient_of_flex_equals_the_padded_one():
    episodes = [*batch(), *group(300, [5, 290, 130, 3])]
    expected = padded_gradient(tiny_model(device="cuda"), episodes)
    found = tree_gradient(trainer_for(tiny_model(device="cuda"), attention="flex"), episodes)
    assert (found - expected).norm() < 1e-3 * expected.norm()


class LargestTensor(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        self.values = max([self.values, *(each.numel() for each in tree_leaves(result) if torch.is_tensor(each))])
        return result


def test_a_32000_token_episode_with_a_fork_trains_and_no_tensor_is_quadratic():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "max_position_embeddings": 32768}
    model = tiny_model(num_attention_heads=1, num_key_value_heads=1, **sizes)
    trainer = trainer_for(model, micro_batch_tokens=40_000, activation_checkpointing=True)
    long = episode((ids(31_900, 0), ids(100, 1)), (ids(200, 2), ids(100, 3), 0, 2_000))
    with LargestTensor() as largest:
        update = trainer.imitate([long], 1e-3)
    assert (update.loss_tokens, update.packed_tokens > 32_000) == (200, True) and update.grad_norm > 0
    assert largest.values <= attention.BLOCK_TOKENS["cpu"] * 32_000
