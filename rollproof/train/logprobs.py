"""The forward pass over a prefix tree, with logits only where there is a loss."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rollproof.train.masking import tree_arguments
from rollproof.train.packing import Row

CHUNK_LOGITS = 2**25
"""Logits held at once: 128 MB in fp32."""


def sampled_logprobs(model: Any, row: Row, temperature: float) -> Tensor:
    """The logprob of each sampled id in the row's replies: [loss tokens], fp32."""

    def score(states: Tensor, targets: Tensor) -> Tensor:
        logits = head_logits(model, states).float() / temperature  # [chunk, vocabulary]
        return -torch.nn.functional.cross_entropy(logits, targets, reduction="none")

    states, targets = predicting_states(model, row), torch.tensor(row.targets, device=model.device)
    chunk = max(1, CHUNK_LOGITS // model.get_output_embeddings().out_features)
    if len(targets) <= chunk:
        return score(states, targets)
    chunks = zip(states.split(chunk), targets.split(chunk), strict=True)
    return torch.cat([checkpoint(score, *pair, use_reentrant=False) for pair in chunks])


def predicting_states(model: Any, row: Row) -> Tensor:
    """The last hidden state before each sampled id: [loss tokens, hidden]."""
    device = model.device
    hidden: Tensor = model.get_decoder()(
        input_ids=torch.tensor([row.ids], device=device),
        position_ids=torch.tensor([row.positions], device=device),
        use_cache=False,
        **tree_arguments(model, row),
    ).last_hidden_state[0]
    return hidden[torch.tensor(row.predictors, device=device)]


def head_logits(model: Any, states: Tensor) -> Tensor:
    """The output head, with what some families (Cohere, Granite, Gemma) do to its result."""
    config = model.config
    logits: Tensor = model.get_output_embeddings()(states)
    scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
    if scale != 1:
        logits = logits * scale
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = (logits / cap).tanh() * cap
    return logits
