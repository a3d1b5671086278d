"""Gives each sequence a slot, filled with the longest prefix of its prompt that any slot holds."""

import random
from collections import deque
from dataclasses import dataclass, field

from rollproof.engine.embedded.cache import Cache, Span
from rollproof.engine.interface import Request
from rollproof.prefixes import shared_length

STEP_TOKENS = 1024
WORTH_WAITING_TOKENS = 16


@dataclass(eq=False)
class Sequence:
    request: Request
    ids: list[int]
    """The prompt, then what was sampled."""
    random: random.Random
    logprobs: list[float] = field(default_factory=list)
    slot: int = -1

    @property
    def sampled_ids(self) -> list[int]:
        return self.ids[len(self.request.prompt_ids) :]


class Scheduler:
    def __init__(self, slots: int) -> None:
        self.cache = Cache(slots)
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self._free = list(range(slots))  # the longest unused first

    def schedule(self) -> list[tuple[Sequence, Span]]:
        for sequence in list(self.waiting):
            if self._free and self._admit(sequence):
                self.waiting.remove(sequence)
        spans, budget = [], STEP_TOKENS
        for sequence in self.running:
            cached = self.cache.ids[sequence.slot]
            if ids := sequence.ids[len(cached) : len(cached) + budget]:
                spans.append((sequence, Span(sequence.slot, len(cached), ids)))
                cached += ids
                budget -= len(ids)
        return spans

    def release(self, sequence: Sequence) -> None:
        if sequence in self.running:
            self.running.remove(sequence)
            self._free.append(sequence.slot)
        else:
            self.waiting.remove(sequence)

    def _admit(self, sequence: Sequence) -> bool:
        reusable = sequence.ids[:-1]  # the last token is always computed, for its logits
        shared = [shared_length(reusable, cached) for cached in self.cache.ids]
        longest = max(shared)
        # A sibling is about to compute more of this prompt: one step later it can be copied.
        prefilling = (other for other in self.running if not other.logprobs)
        if any(shared_length(reusable, other.ids) > longest + WORTH_WAITING_TOKENS for other in prefilling):
            return False
        continued = (slot for slot in self._free if shared[slot] == longest == len(self.cache.ids[slot]))
        sequence.slot = next(continued, self._free[0])
        self._free.remove(sequence.slot)
        source = sequence.slot if shared[sequence.slot] == longest else shared.index(longest)
        self.cache.copy(source, sequence.slot, longest)
        self.running.append(sequence)
        return True
