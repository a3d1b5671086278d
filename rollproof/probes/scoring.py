"""Logprobs for the probes, computed on a model directly."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from rollproof.episode import TrainEpisode
from rollproof.models import attention_span
from rollproof.probes.sampling import TEMPERATURE
from rollproof.train.logprobs import head_logits, predicting_states
from rollproof.train.packing import pack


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
def score_probe(model: Any, episodes: Sequence[TrainEpisode], budget: int) -> float | None:
    """Record the model's logprobs, and return how much likelier the tokens are than fair draws, in standard errors."""
    excess = variance = 0.0
    for row in pack(episodes, budget, attention_span(model.config)):
        logprobs = (
            (head_logits(model, predicting_states(model, row)).float() / TEMPERATURE).log_softmax(-1).clamp(min=-1e4)
        )
        chosen = logprobs[range(len(row.targets)), row.targets]
        row.record(chosen.tolist())
        weighted = logprobs.exp() * logprobs
        expected = weighted.sum(-1)
        excess += float((chosen - expected).sum())
        variance += float(((weighted * logprobs).sum(-1) - expected**2).sum())
    return excess / variance**0.5 if variance > 0 else None
