"""Decoding sequences that begin alike attend to that beginning together, so a CPU reads it once."""

import itertools
from typing import Self

import torch
from torch import Tensor

from rollproof.prefixes import shared_length

WORTHWHILE_KEYS = 1024
"""The further operations take as long as reading this many keys."""
# SDPA's own kernel. It also returns the log of the softmax's denominator, by which two parts are weighed.
_attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


class Families:
    """Slots are numbered from the first of the window that is decoded."""

    def __init__(self, length: int, families: list[list[int]], width: int) -> None:
        size = max(map(len, families))
        self._length, self._leaders = length, torch.tensor([family[0] for family in families])
        self._members = torch.tensor([(family + family[:1] * size)[:size] for family in families]).flatten()
        places = {slot: n * size + m for n, family in enumerate(families) for m, slot in enumerate(family)}
        self._places = torch.tensor([places.get(slot, 0) for slot in range(width)])

    @classmethod
    def among(cls, held: dict[int, list[int]], width: int) -> Self | None:
        """Cut at the one length that saves most. None if that is little."""
        slots = sorted(held, key=held.__getitem__)
        shared = [0, *(shared_length(held[one], held[other]) for one, other in itertools.pairwise(slots))]
        shortest = min(map(len, held.values())) - 1  # the last token is each sequence's own

        def saved(length: int) -> int:
            return length * (len(slots) - 2 * sum(each < length for each in shared))

        length = max((min(each, shortest) for each in set(shared)), key=saved)
        if saved(length) < WORTHWHILE_KEYS:
            return None
        starts = [index for index, each in enumerate(shared) if each < length]
        return cls(length, [slots[start:stop] for start, stop in itertools.pairwise([*starts, len(slots)])], width)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None) -> Tensor:
        """As SDPA on [slots, kv heads, query heads of each, dim]."""
        length, families = self._length, len(self._leaders)
        own, own_weight = _attend(
            queries, keys[:, :, length:], values[:, :, length:], attn_mask=mask[..., length:], scale=scale
        )
        together = queries.index_select(0, self._members).unflatten(0, (families, -1)).transpose(1, 2).flatten(2, 3)
        beginnings = (each[:, :, :length].index_select(0, self._leaders) for each in (keys, values))
        common, common_weight = (
            each.unflatten(2, (-1, queries.shape[2])).transpose(1, 2).flatten(0, 1).index_select(0, self._places)
            for each in _attend(together, *beginnings, scale=scale)
        )
        share = (common_weight - own_weight).sigmoid_()[..., None]
        return torch.lerp(own.float(), common.float(), share).to(queries.dtype)
