"""Tells a transformers model which of a row's tokens see each other."""

from typing import Any, Literal

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from rollproof.models import attention_span
from rollproof.train.attention import Segments
from rollproof.train.flex import Flex
from rollproof.train.packing import Row

Attention = Literal["segments", "flex", "dense"]
_KINDS = {"rollproof_segments": Segments, "rollproof_flex": Flex}


def use_attention(model: Any, kind: Attention) -> None:
    """A model whose attention is more than SDPA (sinks, soft-capping), or cannot be replaced, keeps the dense mask."""
    if kind != "dense" and model.config._attn_implementation == "sdpa" and model.is_backend_compatible():
        model.set_attn_implementation(f"rollproof_{kind}")


def tree_arguments(model: Any, row: Row) -> dict[str, Any]:
    """For the decoder's forward pass."""
    kind = _KINDS.get(model.config._attn_implementation)
    if kind and max(row.positions) < attention_span(model.config):
        # transformers builds no mask if it is given one, and this one fails any attention that misses the tree.
        return {"attention_mask": torch.empty(1, 1, 0, 0, device=model.device), "tree": kind(row, model.device)}
    return {"attention_mask": None if row.is_chain else _dense_mask(row, model.get_input_embeddings().weight)}


def _dense_mask(row: Row, like: Tensor) -> Tensor:
    """Additive, [1, 1, query, key]."""
    index = torch.arange(len(row.ids), device=like.device)
    hidden = (index > index[:, None]) | (torch.tensor(row.ends, device=like.device) <= index[:, None])
    return like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)[None, None]


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, tree: Any = None, **options: Any
) -> tuple[Tensor, None]:
    if tree is None:  # the model's own forward pass, which the checks compare the tree with
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    with torch.autocast(query.device.type, enabled=False):
        # The rotation leaves queries and keys in fp32.
        attended = tree(query.to(value.dtype), key.to(value.dtype), value, options.get("scaling"))
    return attended.transpose(1, 2).contiguous(), None


for _name in _KINDS:
    AttentionInterface.register(_name, _attention)
    AttentionMaskInterface.register(_name, sdpa_mask)
