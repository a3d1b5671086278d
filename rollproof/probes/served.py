"""How much the served weights changed from one version to the next, estimated from a sample of them."""

from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import safe_open

from rollproof.engine.interface import Adapter
from rollproof.models import Checkpoint, sample_of
from rollproof.syncing import Weights

BF16_STEP = 2**-8
SURE_FLIPS = 30


class Change(NamedTuple):
    share: float
    should_show: bool


class ServedSample:
    def __init__(self, weights: Weights, base: Checkpoint) -> None:
        if isinstance(weights, Adapter):
            dtype = getattr(torch, base.dtype)
            pairs = [(a.to(dtype).float(), b.to(dtype).float()) for a, b in weights.pairs().values()]
            self._values = torch.cat([weights.scaling * (b[::101] @ a).flatten() for a, b in pairs])
            self._activations = sum(len(b) for _, b in pairs)
            self._norm = _typical_weight(base.folder) * len(self._values) ** 0.5
            # It is added to an output that is already rounded, so a small change alters only small values. Those must
            # then make others round differently.
            self._power = 1.5
        else:
            # The layers' matrices. The two with the most rows are the embeddings and the head, which are often frozen.
            matrices = sorted((tensor for tensor in weights.values() if tensor.ndim > 1), key=len)[:-2]
            self._values = sample_of(matrices).cpu()
            self._activations = sum(map(len, matrices))
            self._norm, self._power = float(self._values.norm()), 1.0

    def change_since(self, before: ServedSample) -> Change:
        """A change alters a logprob once it makes a few of a token's activations round differently."""
        relative = float(torch.dist(self._values, before._values)) / before._norm
        flips = (relative / BF16_STEP) ** self._power * self._activations
        return Change(float((self._values != before._values).float().mean()), bool(flips >= SURE_FLIPS))


def _typical_weight(folder: Path) -> float:
    """The root mean square of the first row of each of a checkpoint's matrices."""
    rows = []
    for file in folder.glob("*.safetensors"):
        with safe_open(file, "pt") as tensors:
            slices = map(tensors.get_slice, tensors.keys())
            rows += [each[:1].flatten().float() for each in slices if len(each.get_shape()) == 2]
    return float(torch.cat(rows).square().mean().sqrt())
