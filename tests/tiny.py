"""Tiny random models and hand-built episodes. This needs only torch and transformers."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from rollproof.episode import Call, Tokens, TrainEpisode

VOCABULARY = 96
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def tiny_model(kind="qwen3", device="cpu", dtype=torch.float32, seed=0, **changes):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "head_dim": 16, "vocab_size": VOCABULARY, "initializer_range": 0.1}
    config = AutoConfig.for_model(kind, **sizes | {"pad_token_id": 2, "eos_token_id": 2, "bos_token_id": 1} | changes)
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(config).to(device, dtype).eval()


def plain_logprobs(model, prompt, reply, temperature):
    """One sequence through the model's own forward pass."""
    logits = model(torch.tensor([prompt + reply], device=model.device)).logits[0, len(prompt) - 1 : -1]
    return (logits.float() / temperature).log_softmax(-1)[range(len(reply)), reply]


def episode(*turns, reward=None, advantage=None, group=0, name="episode", **fields):
    """A turn is (new prompt ids, sampled ids), then optionally its parent call and how many of its ids it shares."""
    built = TrainEpisode(episode_id=name, task_id="task", stage="train", step=1, group=group, **fields)
    built.reward, built.advantage = reward, advantage
    for index, (prompt, sampled, *place) in enumerate(turns):
        parent = place[0] if place else index - 1 if index else None
        whole = 0 if parent is None else len(built.ids(parent))
        shared = place[1] if len(place) > 1 else whole
        built.calls.append(Call(0, parent, 0, "stop", shared + len(prompt), len(sampled), 512, shared < whole))
        built.tokens.append(Tokens(shared, list(prompt), list(sampled), [-4.5] * len(sampled)))
    return built
