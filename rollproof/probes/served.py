"""How much the served weights changed from one version to the next, estimated from a sample of them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rollproof.models import sample_of

BF16_STEP = 2**-8
SURE_FLIPS = 30


class ServedSample:
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        # The layers' matrices. The two with the most rows are the embeddings and the head, which are often frozen.
        matrices = sorted((tensor for tensor in weights.values() if tensor.ndim > 1), key=len)[:-2]
        self._values = sample_of(matrices)
        self._activations = sum(map(len, matrices))

    def changed_share(self, before: "ServedSample") -> float:
        return float((self._values != before._values).float().mean())

    def should_show(self, before: "ServedSample") -> bool:
        """A change alters a logprob once it makes a few of a token's activations round differently."""
        relative = float(torch.dist(self._values, before._values) / before._values.norm())
        return relative / BF16_STEP * self._activations >= SURE_FLIPS
