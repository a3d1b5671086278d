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
from rollproof.train.logprobs import head_logits, predicting_states, sampled_logprobs
from rollproof.train.packing import pack

CHUNK_TOKENS = 16
RARE_MASS = 0.05
RANKED = 512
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


def score_packed(model: Any, episodes: Sequence[TrainEpisode], budget: int) -> None:
    """As `Trainer.measure`, which with several ranks would part the episodes that are meant to share a row."""
    for row in pack(episodes, budget, attention_span(model.config)):
        row.record(sampled_logprobs(model, row, TEMPERATURE).tolist())


@torch.no_grad()
def score_probe(model: Any, episodes: Sequence[TrainEpisode], budget: int) -> Draws | None:
    """Record the model's logprobs, and compare the tokens with what fair draws from it would be."""
    totals = torch.zeros(5, device=model.device)
    for row in pack(episodes, budget, attention_span(model.config)):
        logits = head_logits(model, predicting_states(model, row))
        targets = torch.tensor(row.targets, device=model.device)
        chunks = zip(logits.split(CHUNK_TOKENS), targets.split(CHUNK_TOKENS), strict=True)
        columns = torch.cat([_against_distribution(*chunk) for chunk in chunks])
        row.record(columns[:, 0].tolist())
        totals += columns.sum(0)
    logprob, expected, variance, rare, rare_expected = totals.tolist()
    return Draws((logprob - expected) / variance**0.5, round(rare), rare_expected) if variance > 0 else None


def _against_distribution(logits: Tensor, targets: Tensor) -> Tensor:
    """For each token: its logprob, a fair draw's mean and variance, whether it is rare, and the chance of that."""
    logprobs = (logits.float() / TEMPERATURE).log_softmax(-1).clamp_(min=-80)  # below that, exp() is very slow
    chances = logprobs.exp()
    weighted = chances * logprobs
    mean = weighted.sum(-1)
    variance = (weighted * logprobs).sum(-1) - mean**2
    likeliest = chances.topk(min(RANKED, chances.shape[1])).values
    last_common = (likeliest.cumsum(-1) < 1 - RARE_MASS).sum(-1, keepdim=True).clamp(max=likeliest.shape[1] - 1)
    is_rare = chances < likeliest.gather(1, last_common)
    logprob, rare = (values.gather(1, targets[:, None])[:, 0].float() for values in (logprobs, is_rare))
    return torch.stack([logprob, mean, variance, rare, (chances * is_rare).sum(-1)], dim=1)
