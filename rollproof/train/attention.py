"""Attention over a prefix tree, a block of queries at a time, each against its ancestors alone.

No tokens x tokens mask exists, and a large tree keeps nothing of a block for the backward pass, so memory is linear.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from rollproof.train.packing import Row

BLOCK_TOKENS = {"cpu": 256, "cuda": 2048}
"""The most queries in a block. A GPU needs many to be busy, and builds no mask for those of one branch."""
MIXED_TOKENS = 256
"""Short branches share a block of up to this many queries, and a mask."""
KEPT_TOKENS = 1024
"""Up to this size a row's blocks are kept for the backward pass, which is faster than computing them again."""


@dataclass(frozen=True)
class Block:
    queries: slice
    keys: Tensor
    """The tokens that any of the queries sees, in order. The queries themselves are the last."""
    is_chain: bool
    """Each query sees every key up to itself."""


class Segments:
    def __init__(self, row: Row, device: torch.device) -> None:
        self._is_chain, ends = row.is_chain, torch.tensor(row.ends)
        self._ends = ends.to(device)
        self.blocks = []
        for start, stop in _cuts(row, BLOCK_TOKENS[device.type]):
            keys = (ends[:stop] > start).nonzero()[:, 0]
            self.blocks.append(Block(slice(start, stop), keys.to(device), bool(ends[keys].min() >= stop)))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """[1, heads, tokens, dim] each, and so is the result."""
        if self._is_chain and not self._by_products(query):
            return _sdpa(query, key, value, None, scale)
        if query.shape[2] <= KEPT_TOKENS:
            return self.each_block(query, key, value, scale)
        attended: Tensor = _Recomputed.apply(query, key, value, self, scale)
        return attended

    def each_block(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        return torch.cat([self.attend(block, *_inputs(block, query, key, value), scale) for block in self.blocks], 2)

    def attend(self, block: Block, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        if block.is_chain and query.is_cuda:
            return _sdpa(query, key, value, causal_lower_right(query.shape[2], key.shape[2]), scale)
        queries = block.keys[-query.shape[2] :, None]
        visible = (block.keys <= queries) & (queries < self._ends[block.keys])
        return (_products if self._by_products(query) else _sdpa)(query, key, value, visible, scale)

    def _by_products(self, query: Tensor) -> bool:
        """On a CPU, SDPA is no faster in bf16 than in fp32. Plain products are, but they hold every score."""
        return query.is_cpu and query.dtype == torch.bfloat16 and len(self._ends) <= KEPT_TOKENS


class _Recomputed(torch.autograd.Function):
    """Kept, the blocks would hold a copy of a shared prefix's keys and values for each of its branches."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, tree: Segments, scale: float | None) -> Tensor:
        context.save_for_backward(query, key, value)
        context.tree, context.scale = tree, scale
        return tree.each_block(query, key, value, scale)

    @staticmethod
    def backward(context: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = context.saved_tensors
        of_query = torch.empty_like(query)
        of_key, of_value = (torch.zeros_like(each, dtype=torch.float32) for each in (key, value))
        for block in context.tree.blocks:
            inputs = [each.detach().requires_grad_() for each in _inputs(block, query, key, value)]
            with torch.enable_grad():
                attended = context.tree.attend(block, *inputs, context.scale)
            of_query[:, :, block.queries], keys, values = torch.autograd.grad(
                attended, inputs, pull[:, :, block.queries]
            )
            of_key.index_add_(2, block.keys, keys.float())
            of_value.index_add_(2, block.keys, values.float())
        return of_query, of_key.to(key.dtype), of_value.to(value.dtype), None, None


def _inputs(block: Block, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return query[:, :, block.queries], key.index_select(2, block.keys), value.index_select(2, block.keys)


def _sdpa(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """Causal if there is no mask."""
    # On CUDA only the flash kernel shares keys between heads, and it takes neither fp32 nor a mask's values. Asked to
    # share them anyway, torch would fall back to a kernel that holds every score.
    if query.is_cuda and (query.dtype == torch.float32 or type(mask) is Tensor):
        key, value = (each.repeat_interleave(query.shape[1] // key.shape[1], 1) for each in (key, value))
    shared = key.shape[1] != query.shape[1]
    return scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=shared)


def _products(query: Tensor, key: Tensor, value: Tensor, visible: Tensor, scale: float | None) -> Tensor:
    """Rounding would spoil a large score, so each is computed again as its distance from its row's peak."""
    _, heads, tokens, dim = query.shape
    grouped, keys, scale = query.reshape(key.shape[1], -1, dim), key[0].mT, scale or dim**-0.5
    mask = torch.where(visible, query.new_zeros(()), -torch.inf).repeat(heads // key.shape[1], 1)
    with torch.no_grad():
        offsets = torch.baddbmm(mask, grouped, keys, alpha=scale)
        torch.sub(mask, offsets.amax(-1, keepdim=True), out=offsets)
    weights = offsets.baddbmm_(grouped, keys, alpha=scale).softmax(-1)
    return (weights @ value[0]).view(1, heads, tokens, -1)


def _cuts(row: Row, most: int) -> list[tuple[int, int]]:
    """Each block's first token and end. A branch's own tokens lie side by side, and its leaf is the last of them."""
    cuts: list[tuple[int, int]] = []
    begun = 0
    for stop in sorted(set(row.ends)):
        if cuts and stop - cuts[-1][0] <= MIXED_TOKENS:
            cuts[-1] = cuts[-1][0], stop
        else:
            cuts += [(start, min(start + most, stop)) for start in range(begun, stop, most)]
        begun = stop
    return cuts
