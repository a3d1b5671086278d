"""Logprobs for the probes, computed on a model directly."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rollproof.checks.evidence import Draws
from rollproof.episode import TrainEpisode
from rollproof.models import attention_span
from rollproof.probes.sampling import TEMPERATURE
from rollproof.train.logprobs import head_logits, predicting_states
from rollproof.train.packing import pack

RARE_MASS = 0.05
RANKED = 1024
"""Beyond this rank every token counts as rare, which spares sorting the vocabulary."""


@torch.no_grad()
def plain_logprobs(model: Any, ids: list[int], count: int, temperature: float) -> Tensor:
    """Of a sequence's last `count` ids, through the model's own forward pass and nothing of the trainer's."""
    sequence = torch.tensor(ids, device=model.device)
    logits = model(input_ids=sequence[None, :-1], logits_to_keep=count, use_cache=False).logits[0, -count:]
    return -torch.nn.functional.cross_entropy(logits.float() / temperature, sequence[-count:], reduction="none")


def scored_alone(model: Any, episode: TrainEpisode, temperature: float) -> TrainEpisode:
    alone = copy.deepcopy(episode)
    for index, tokens in enumerate(alone.tokens):
        tokens.trainer_logprobs = plain_logprobs(model, alone.ids(index), len(tokens.sampled_ids), temperature).tolist()
    return alone


@torch.no_grad()
def score_probe(model: Any, episodes: Sequence[TrainEpisode], budget: int) -> Draws | None:
    """Record the model's logprobs, and compare the tokens with what fair draws from it would be."""
    excess = variance = rare_expected = 0.0
    rare = 0
    for row in pack(episodes, budget, attention_span(model.config)):
        logits = head_logits(model, predicting_states(model, row)).float()  # [tokens, vocabulary]
        logprobs = (logits / TEMPERATURE).log_softmax(-1).clamp(min=-1e4)
        drawn = range(len(row.targets)), row.targets
        row.record(logprobs[drawn].tolist())
        chances = logprobs.exp()
        weighted = chances * logprobs
        expected = weighted.sum(-1)
        excess += float((logprobs[drawn] - expected).sum())
        variance += float(((weighted * logprobs).sum(-1) - expected**2).sum())
        likeliest = chances.topk(min(RANKED, chances.shape[1])).values
        last_common = (likeliest.cumsum(-1) < 1 - RARE_MASS).sum(-1, keepdim=True).clamp(max=likeliest.shape[1] - 1)
        is_rare = chances < likeliest.gather(1, last_common)
        rare += int(is_rare[drawn].sum())
        rare_expected += float((chances * is_rare).sum())
    return Draws(excess / variance**0.5, rare, rare_expected) if variance > 0 else None
