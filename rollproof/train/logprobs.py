"""The forward pass over a prefix tree, with logits only where there is a loss."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rollproof.train.masking import tree_arguments
from rollproof.train.packing import Row

CHUNK_LOGITS = 2**25
"""Logits held at once: 128 MB in fp32."""
CACHED_LOGITS = 2**22
"""As many as a CPU's cache holds. Not for a head that is trained, whose whole gradient each chunk adds."""


def sampled_logprobs(model: Any, row: Row, temperature: float) -> Tensor:
    """The logprob of each sampled id in the row's replies: [loss tokens], fp32."""

    def score(states: Tensor, targets: Tensor) -> Tensor:
        logits = head_logits(model, states).float() / temperature  # [chunk, vocabulary]
        return -torch.nn.functional.cross_entropy(logits, targets, reduction="none")

    states, targets = predicting_states(model, row), torch.tensor(row.targets, device=model.device)
    head = model.get_output_embeddings()
    most = min(CACHED_LOGITS, CHUNK_LOGITS) if states.is_cpu and not head.weight.requires_grad else CHUNK_LOGITS
    chunk = max(1, most // head.out_features)
    if len(targets) <= chunk:
        return score(states, targets)
    chunks = zip(states.split(chunk), targets.split(chunk), strict=True)
    if head.weight.requires_grad or not states.requires_grad:
        return torch.cat([checkpoint(score, *pair, use_reentrant=False) for pair in chunks])
    return torch.cat([_linearised(score, *pair) for pair in chunks])


def _linearised(score: Callable[[Tensor, Tensor], Tensor], states: Tensor, targets: Tensor) -> Tensor:
    """The same value and gradient, with no logits kept or computed again: a logprob depends on its own state alone."""
    fixed = states.detach().requires_grad_()
    logprobs = score(fixed, targets)
    (slopes,) = torch.autograd.grad(logprobs.sum(), fixed)
    return logprobs.detach() + ((states - states.detach()) * slopes).sum(-1)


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
