"""A tensor is whole in one process, or sharded over ranks by FSDP2. These treat both alike.

With a sharded one, every rank must make the same calls in the same order, except for `local`.
"""

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor


def local(tensor: Tensor) -> Tensor:
    """This process's part, on the same memory."""
    tensor = tensor.detach()
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def whole(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def joined(part: Tensor, like: Tensor) -> Tensor:
    """The whole of a tensor that is split as `like` is."""
    if not isinstance(like, DTensor):
        return part
    return whole(DTensor.from_local(part, like.device_mesh, like.placements, shape=like.shape, stride=like.stride()))


def split(tensor: Tensor, like: Tensor) -> Tensor:
    """This process's part of the first rank's tensor."""
    tensor = tensor.to(like.device, copy=True)
    return local(distribute_tensor(tensor, like.device_mesh, like.placements)) if isinstance(like, DTensor) else tensor


def summed(value: Tensor, like: Tensor) -> Tensor:
    """Over the ranks that share `like`, in place."""
    if isinstance(like, DTensor):
        torch.distributed.all_reduce(value)
    return value
