"""The tree against a plain padded batch, on real (tiny, random) transformers models."""

import copy
import gc
import math
import weakref

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from rollproof.episode import EvalEpisode
from rollproof.train import logprobs
from rollproof.train.loss import clipped_policy_loss
from rollproof.train.trainer import Trainer
from tests.tiny import DEVICES, VOCABULARY, episode, plain_logprobs, tiny_model
from tests.train.batches import CLIP, MIXTURE, TEMPERATURE, batch


def padded_gradient(model, episodes):
    """Written without the product's packing or loss: a row for each call, padded with the EOS id."""
    rows = [(each, index) for each in episodes for index in range(len(each.calls))]
    sequences = [torch.tensor(each.ids(index)) for each, index in rows]
    ids = pad_sequence(sequences, batch_first=True, padding_value=2).to(model.device)
    mask = pad_sequence([torch.ones_like(row) for row in sequences], batch_first=True).to(model.device)
    logits = model(ids, attention_mask=mask).logits[:, :-1].float()
    chosen = (logits / TEMPERATURE).log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
    losses = []
    for row, (each, index) in enumerate(rows):
        for at, old in enumerate(each.tokens[index].logprobs):
            ratio = (chosen[row, each.calls[index].prompt_tokens - 1 + at] - old).exp()
            bounded = ratio.clamp(max=1 + CLIP) if each.advantage > 0 else ratio.clamp(min=1 - CLIP)
            losses.append(-bounded * each.advantage)
    gradients = torch.autograd.grad(torch.stack(losses).mean(), [p for p in model.parameters() if p.requires_grad])
    return torch.cat([gradient.float().flatten() for gradient in gradients])


def tree_gradient(trainer, episodes, clip=CLIP):
    seen = []
    trainer.optimiser._adam.register_step_pre_hook(
        lambda *_: seen.extend(master.grad.flatten().clone() for master in trainer.optimiser.masters.values())
    )
    trainer.reinforce(episodes, 0.0, TEMPERATURE, clip)
    return torch.cat(seen)


def trainer_for(model, **options):
    return Trainer(model, **{"micro_batch_tokens": 4096, "max_grad_norm": math.inf, "embeddings": True} | options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("budget", [1, 40, 4096])
@pytest.mark.parametrize(
    "kind, changes",
    [
        ("qwen3", {}),
        ("qwen3_moe", MIXTURE),
        ("llama", {"tie_word_embeddings": True, "attention_dropout": 0.5}),
        ("mistral", {"sliding_window": 20}),
        ("granite", {"logits_scaling": 4.0}),
        ("gemma3_text", {"sliding_window": 20, "final_logit_softcapping": 2.0}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    ],
)
def test_the_trees_gradient_equals_the_padded_one_for_any_split(kind, changes, budget, device):
    model = tiny_model(kind, device, **changes)
    expected = padded_gradient(model, batch())
    assert expected.norm() > 0.01
    found = tree_gradient(trainer_for(model, micro_batch_tokens=budget), batch())
    assert (found - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{"lora_rank": 4}, {"embeddings": False}, {"lora_rank": 4, "embeddings": False}])
def test_so_it_does_with_lora_checkpointing_and_chunked_logits(options, device, monkeypatch):
    monkeypatch.setattr(logprobs, "CHUNK_LOGITS", 5 * VOCABULARY)
    trainer = trainer_for(tiny_model(device=device, attention_dropout=0.5), activation_checkpointing=True, **options)
    trainer.imitate(batch(), 0.01)  # LoRA's second factor starts at zero
    reference, passes = copy.deepcopy(trainer.model).eval(), []
    expected = padded_gradient(reference, batch())
    trainer.model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: passes.append(1))
    assert (tree_gradient(trainer, batch()) - expected).norm() < 1e-4 * expected.norm()
    assert len(passes) == 2


@pytest.mark.parametrize("device", DEVICES)
def test_in_bf16_it_points_the_same_way(device):
    episodes = batch()
    exact = tree_gradient(trainer_for(tiny_model(device=device)), episodes, clip=0.999)
    rounded = tree_gradient(trainer_for(tiny_model(device=device, dtype=torch.bfloat16)), episodes, clip=0.999)
    assert torch.cosine_similarity(exact, rounded, dim=0) > 0.99


def test_the_loss_is_a_mean_over_tokens_not_over_micro_batches():
    trainer = trainer_for(tiny_model(), micro_batch_tokens=1)
    episodes = [episode(([3], [4, 5]), advantage=-1.0), episode(([6], [7] * 8), advantage=0.0)]
    trainer.measure(episodes, TEMPERATURE)
    for each in episodes:
        each.tokens[0].logprobs = each.tokens[0].trainer_logprobs
    update = trainer.reinforce(episodes, 0.0, TEMPERATURE, CLIP)
    assert (update.loss, update.loss_tokens) == (pytest.approx(0.2), 10)


def test_the_ratio_is_clipped_only_where_the_update_already_went_far_enough():
    ratios = torch.tensor([1.0, 1.5, 0.5, 1.5, 0.5])
    new = ratios.log().requires_grad_()
    losses = clipped_policy_loss(new, torch.zeros(5), torch.tensor([1.0, 1, 1, -1, -1]), 0.2)
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([-1, -1.2, -0.5, 1.5, 0.8])
    assert new.grad.tolist() == pytest.approx([-1, 0, -0.5, 1.5, 0])


def test_flat_groups_and_errors_are_not_computed():
    trainer = trainer_for(tiny_model())
    flat = [episode(([3], [4]), advantage=0.0, group=1), episode(([3], [5]), advantage=0.0, group=1)]
    assert trainer.reinforce(flat, 0.1, TEMPERATURE, CLIP) is None
    varied = [episode(([6], [7]), advantage=0.5), episode(([6], [8]), advantage=-0.5), episode(([6], [9]), error="x")]
    assert trainer.reinforce(flat + varied, 0.1, TEMPERATURE, CLIP).loss_tokens == 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lora_rank", [None, 4])
def test_a_step_favours_the_better_episode_in_the_weights_that_are_served(lora_rank, device):
    served = tiny_model(device=device)
    trainer = trainer_for(tiny_model(device=device), lora_rank=lora_rank, embeddings=False)
    episodes = [episode(([3, 4], [5, 6]), advantage=0.5), episode(([3, 4], [7, 8]), advantage=-0.5)]

    def served_logprobs():
        served.load_state_dict(trainer.weights())
        return [plain_logprobs(served, [3, 4], each.tokens[0].sampled_ids, TEMPERATURE).tolist() for each in episodes]

    before = served_logprobs()
    for each, values in zip(episodes, before, strict=True):
        each.tokens[0].logprobs = values
    trainer.reinforce(episodes, 1e-3, TEMPERATURE, CLIP)
    after = served_logprobs()
    assert sum(after[0]) > sum(before[0]) and sum(after[1]) < sum(before[1])
    trainer.measure(episodes, TEMPERATURE)
    assert episodes[0].tokens[0].trainer_logprobs == pytest.approx(after[0], abs=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_steps_too_small_for_bf16_add_up_in_the_master_weights(device):
    model = tiny_model(device=device, dtype=torch.bfloat16)
    weight = model.model.layers[1].mlp.down_proj.weight
    weight.data.fill_(0.02)
    trainer, start = trainer_for(model), weight.detach().clone()
    trainer.imitate(batch(), 1e-6)
    assert torch.equal(weight, start)
    assert (trainer.optimiser.masters[weight] - start.float()).abs().max() == pytest.approx(1e-6, rel=0.01)
    for _ in range(70):
        trainer.imitate(batch()[2:3], 1e-6)
    assert not torch.equal(weight, start)


@pytest.mark.parametrize("device", DEVICES)
def test_no_step_is_taken_on_a_gradient_that_is_not_finite(device):
    trainer = trainer_for(tiny_model(device=device), max_grad_norm=1.0)
    before, episodes = copy.deepcopy(trainer.weights()), batch()
    episodes[1].tokens[0].logprobs[0] = -1e30
    assert not math.isfinite(trainer.reinforce(episodes, 0.1, TEMPERATURE, CLIP).grad_norm)
    assert all(torch.equal(before[name], value) for name, value in trainer.weights().items())
    assert math.isfinite(trainer.reinforce(batch(), 0.1, TEMPERATURE, CLIP).grad_norm)


def test_eval_episodes_are_refused():
    text_only = EvalEpisode(episode_id="e", task_id="t", stage="eval", step=0, group=0)
    with pytest.raises(TypeError, match="train-mode"):
        trainer_for(tiny_model()).reinforce([text_only], 0.1, TEMPERATURE, CLIP)


@pytest.mark.parametrize("device", DEVICES)
def test_a_magnified_step_is_the_real_one_made_longer_and_leaves_no_trace(device):
    trainer = trainer_for(tiny_model(device=device))
    trainer.imitate(batch()[:2], 1e-3)
    before = copy.deepcopy(trainer.weights())
    trainer.imitate(batch(), 1e-3)
    after = copy.deepcopy(trainer.weights())
    with trainer.optimiser.magnified(4):
        torch.testing.assert_close(trainer.weights(), {k: v + 4 * (after[k] - v) for k, v in before.items()})
    torch.testing.assert_close(trainer.weights(), after, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_trainer_that_is_dropped_frees_its_weights(dtype):
    trainer = trainer_for(tiny_model(dtype=dtype))
    trainer.imitate(batch(), 1e-3)
    tensors = [weakref.ref(tensor) for pair in trainer.optimiser.masters.items() for tensor in pair]
    del trainer
    gc.collect()
    assert all(tensor() is None for tensor in tensors)
