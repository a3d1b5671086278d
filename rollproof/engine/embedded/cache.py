"""The KV cache, one slot for each sequence, and attention over it for a flat batch of tokens."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers import AttentionInterface

from rollproof.engine.embedded.families import Families

ATTENTION = "rollproof_slots"
GROWTH_TOKENS = 256


@dataclass(frozen=True)
class Span:
    """The tokens that one forward pass adds to a slot."""

    slot: int
    start: int
    ids: list[int]

    @property
    def end(self) -> int:
        return self.start + len(self.ids)


class Cache:
    def __init__(self, slots: int) -> None:
        self.ids: list[list[int]] = [[] for _ in range(slots)]
        """What each slot holds. It outlives its sequence, for later prompts to reuse."""
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}  # keys and values: [slots, kv heads, capacity, dim]

    def copy(self, source: int, target: int, length: int) -> None:
        if source != target and length:
            for layer in self._layers.values():
                for states in layer:
                    states[target, :, :length] = states[source, :, :length]
        self.ids[target] = self.ids[source][:length]

    def layer(self, index: int, length: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """A layer's keys and values, with room for `length` tokens of the given shapes."""
        if index not in self._layers:
            keys, values = (new.new_zeros(len(self.ids), new.shape[1], 0, new.shape[3]) for new in (key, value))
            self._layers[index] = keys, values
        keys, values = self._layers[index]
        if keys.shape[2] < length:
            room = (0, 0, 0, length - keys.shape[2] + GROWTH_TOKENS)
            self._layers[index] = pad(keys, room), pad(values, room)
        return self._layers[index]


class Batch:
    """One forward pass: the spans' tokens end to end, with no padding."""

    def __init__(self, cache: Cache, spans: list[Span], device: torch.device, dtype: torch.dtype) -> None:
        self._cache = cache
        self._length = max(span.end for span in spans)
        self.ids = torch.tensor([token for span in spans for token in span.ids], device=device)
        self.positions = torch.tensor([at for span in spans for at in range(span.start, span.end)], device=device)
        self._slots = torch.tensor([span.slot for span in spans for _ in span.ids], device=device)
        ends = torch.tensor([len(span.ids) for span in spans]).cumsum(0)
        self.last_rows = ends.to(device) - 1

        # Decoding spans attend in one call over the cache as it lies, unless most of that would be idle slots.
        decoding = [index for index, span in enumerate(spans) if len(span.ids) == 1]
        self._first = min((spans[index].slot for index in decoding), default=0)
        self._width = max((spans[index].slot + 1 for index in decoding), default=0) - self._first
        together = decoding if len(decoding) * 4 > self._width else []
        self._apart = [
            (span, end) for i, (span, end) in enumerate(zip(spans, ends.tolist(), strict=True)) if i not in together
        ]
        self._rows = self.last_rows[together]
        self._row_slots = self._slots[self._rows] - self._first
        self._slot_rows = self._rows.new_zeros(self._width).index_copy(0, self._row_slots, self._rows)  # any, if idle
        reach = max((spans[index].end for index in together), default=0)
        unseen = torch.arange(reach, device=device) > self.positions[self._slot_rows, None, None, None]
        self._mask = torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, -torch.inf)
        held = {spans[index].slot - self._first: cache.ids[spans[index].slot] for index in together}
        self._families = Families.among(held, self._width) if held and device.type == "cpu" else None

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """[1, heads, tokens, dim] each, to [1, tokens, heads, dim]."""
        query, key = query.to(value.dtype), key.to(value.dtype)  # the rotation leaves them in fp32
        keys, values = self._cache.layer(layer, self._length, key, value)
        keys[self._slots, :, self.positions] = key[0].transpose(0, 1)
        values[self._slots, :, self.positions] = value[0].transpose(0, 1)
        _, heads, tokens, dim = query.shape
        output = query.new_empty(tokens, heads, value.shape[3])

        if len(self._rows):
            queries = query[0].transpose(0, 1).index_select(0, self._slot_rows)
            window = slice(self._first, self._first + self._width), slice(None), slice(self._mask.shape[-1])
            # The query heads that share a KV head stand in the token dimension, so the cache is read once.
            grouped = queries.view(self._width, keys.shape[1], -1, dim)
            inputs = grouped, keys[window], values[window], self._mask
            if self._families and value.shape[3] == dim:  # its kernel takes one size of head
                attended = self._families.attend(*inputs, scale)
            else:
                attended = scaled_dot_product_attention(*inputs, scale=scale)
            output.index_copy_(0, self._rows, attended.reshape(self._width, heads, -1).index_select(0, self._row_slots))

        for span, end in self._apart:
            rows = slice(end - len(span.ids), end)
            window = slice(span.slot, span.slot + 1), slice(None), slice(span.end)
            causal = causal_lower_right(len(span.ids), span.end) if len(span.ids) > 1 else None
            attended = scaled_dot_product_attention(
                query[:, :, rows], keys[window], values[window], causal, scale=scale, enable_gqa=True
            )
            output[rows] = attended[0].transpose(0, 1)
        return output[None]


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    return options["slot_batch"].attend(module.layer_idx, query, key, value, options.get("scaling")), None


AttentionInterface.register(ATTENTION, _attention)
