"""Linear layers for decoding in float32 on a CPU."""

from typing import Any

import torch
from torch import Tensor

FEW_ROWS = 256


class FewRowsLinear(torch.nn.Linear):
    """With few rows in its first factor, MKL gives a product one thread. So the weight goes first."""

    def forward(self, states: Tensor) -> Tensor:
        rows = states.reshape(-1, self.in_features)
        if len(rows) > FEW_ROWS:
            return super().forward(states)
        result = (self.weight @ rows.T).T.contiguous().view(*states.shape[:-1], self.out_features)
        return result if self.bias is None else result.add_(self.bias)


def speed_up_decoding(model: Any) -> None:
    if (model.device.type, model.dtype) == ("cpu", torch.float32):
        for module in model.modules():
            if type(module) is torch.nn.Linear:
                module.__class__ = FewRowsLinear
