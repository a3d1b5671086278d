"""Linear layers for decoding on a CPU. With so few rows, laying out the weight is much of a product's cost."""

from typing import Any

import torch
from torch import Tensor


class PackedLinear(torch.nn.Linear):
    """It computes with a copy of its weight, in oneDNN's layout."""

    packed: Tensor

    def forward(self, states: Tensor) -> Tensor:
        states = states.to(self.packed.dtype)
        result: Tensor = torch.ops.mkldnn._linear_pointwise(states, self.packed, self.bias, "none", [], "")
        return result


def pack_weights(model: Any, rows: int) -> None:
    """Call it again after each change of weights."""
    if model.device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return
    if model.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported():
        for module in model.modules():
            if type(module) in (torch.nn.Linear, PackedLinear) and module.weight.dtype == model.dtype:
                module.__class__ = PackedLinear
                module.packed = torch.ops.mkldnn._reorder_linear_weight(module.weight, rows)
