"""The policy loss, for each token."""

import torch
from torch import Tensor


def clipped_policy_loss(logprobs: Tensor, sampler_logprobs: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """All four are [loss tokens]. The ratio is against the engine's own logprobs, so it corrects for its rounding."""
    ratio = (logprobs - sampler_logprobs).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
