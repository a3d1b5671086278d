"""Attention over a prefix tree as one FlexAttention call. torch has no backward pass for it on the CPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import pad

from rollproof.train.packing import Row

BLOCK = 128


class Flex:
    def __init__(self, row: Row, device: torch.device) -> None:
        self._tokens = len(row.ends)
        self._padding = -self._tokens % BLOCK  # tokens that see only themselves, so that every block is whole
        ends = torch.tensor([*row.ends, *range(self._tokens + 1, self._tokens + self._padding + 1)], device=device)

        def visible(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (query < ends[key])

        # From each block's extremes: `create_block_mask` would evaluate every pair of tokens.
        starts, (first_end, last_end) = (
            torch.arange(0, len(ends), BLOCK, device=device),
            ends.view(-1, BLOCK).aminmax(dim=1),
        )
        some = (starts <= starts[:, None]) & (starts[:, None] < last_end)  # [query block, key block]
        full = (starts < starts[:, None]) & (starts[:, None] + BLOCK <= first_end)
        self.mask = BlockMask.from_kv_blocks(*_listed(some & ~full), *_listed(full), BLOCK_SIZE=BLOCK, mask_mod=visible)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """[1, heads, tokens, dim] each, and so is the result."""
        padded = (pad(each, (0, 0, 0, self._padding)).contiguous() for each in (query, key, value))
        attended: Tensor = _kernel()(*padded, block_mask=self.mask, scale=scale, enable_gqa=True)
        return attended[:, :, : self._tokens]


@functools.cache
def _kernel() -> Callable[..., Any]:
    """Not compiled, it would hold every score."""
    return torch.compile(flex_attention, fullgraph=True)


def _listed(chosen: Tensor) -> tuple[Tensor, Tensor]:
    """For each query block, how many key blocks it has, and their indices first."""
    counts, indices = chosen.sum(1), chosen.int().argsort(dim=1, descending=True, stable=True)
    return counts.int()[None, None], indices.int()[None, None]
