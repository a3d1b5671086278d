"""Pack episodes as prefix trees, so that a group's prompt and an episode's history are computed once."""

import bisect
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from rollproof.episode import Tokens, TrainEpisode
from rollproof.prefixes import shared_length


@dataclass(frozen=True)
class Reply:
    """A call's sampled ids: the only tokens that carry a loss."""

    tokens: Tokens
    advantage: float
    start: int
    """The position of its first id."""


@dataclass(frozen=True)
class Branch:
    """A sequence that holds one or more replies, each in the context that it was sampled in."""

    ids: list[int]
    replies: list[Reply]


@dataclass
class Row:
    """A micro-batch: a prefix tree in depth-first order. A token sees itself and its ancestors."""

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    """Token `i` is visible to tokens `i` up to, but not including, `ends[i]`."""
    replies: list[Reply] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)
    """For each sampled id of each reply, the token whose logits predict it."""

    @property
    def targets(self) -> list[int]:
        return [token for reply in self.replies for token in reply.tokens.sampled_ids]

    def record(self, logprobs: list[float]) -> None:
        """Hand the trainer's logprob for each target back to its episode."""
        remaining = iter(logprobs)
        for reply in self.replies:
            reply.tokens.trainer_logprobs = list(itertools.islice(remaining, len(reply.tokens.sampled_ids)))

    @property
    def recorded(self) -> list[float]:
        return [logprob for reply in self.replies for logprob in reply.tokens.trainer_logprobs or ()]

    @property
    def is_chain(self) -> bool:
        return self.positions[-1] == len(self.ids) - 1


def branches(episode: TrainEpisode) -> list[Branch]:
    """Each call lands in exactly one branch."""
    found: list[Branch] = []
    unclaimed = set(range(len(episode.calls)))
    while unclaimed:
        index: int | None = max(unclaimed)
        # Nothing is predicted from the last id, so it needs no forward pass.
        branch = Branch(episode.ids(max(unclaimed))[:-1], [])
        while index is not None and index in unclaimed:
            unclaimed.remove(index)
            call, tokens = episode.calls[index], episode.tokens[index]
            branch.replies.append(Reply(tokens, episode.advantage or 0.0, tokens.shared + len(tokens.prompt_ids)))
            index = None if call.forked else call.parent
        found.append(branch)
    return found


def pack(episodes: Iterable[TrainEpisode], budget: int, attention_span: int, ranks: int = 1) -> list[Row]:
    """A branch that is longer than `budget`, or than the model's `attention_span`, gets a row of its own, uncut.

    For several `ranks`, rows are as small as they can be without another round of passes, so that all have work.
    """
    # In sorted order, a branch shares the most with the one before it. Twins go by name, not by which ended first.
    by_name = sorted(episodes, key=lambda episode: episode.episode_id)
    ordered = sorted((branch for episode in by_name for branch in branches(episode)), key=lambda b: b.ids)
    pairs = itertools.pairwise([Branch([], []), *ordered])
    new_tokens = [len(branch.ids) - shared_length(branch.ids, previous.ids) for previous, branch in pairs]

    def trees_of(most: int) -> list[list[Branch]]:
        trees: list[list[Branch]] = []
        size = 0
        for branch, new in zip(ordered, new_tokens, strict=True):
            size += new
            if not trees or size > most or max(len(branch.ids), len(trees[-1][-1].ids)) > attention_span:
                trees.append([])
                size = len(branch.ids)
            trees[-1].append(branch)
        return trees

    if ranks > 1:
        passes = math.ceil(len(trees_of(budget)) / ranks) * ranks
        budget = bisect.bisect_left(range(budget), True, key=lambda most: len(trees_of(most)) <= passes)
    return [_row(tree) for tree in trees_of(budget)]


def deal(rows: Iterable[Row], ranks: int) -> list[list[Row]]:
    """Each rank's rows. Ranks wait for each other in every pass, so rows of about one size go side by side."""
    largest_first = sorted(rows, key=lambda row: -len(row.ids))
    return [largest_first[rank::ranks] for rank in range(ranks)]


def _row(tree: list[Branch]) -> Row:
    row = Row()
    path: list[int] = []  # the row's indices along the current branch
    previous: list[int] = []
    for branch in tree:
        shared = shared_length(branch.ids, previous)
        path[shared:] = range(len(row.ids), len(row.ids) + len(branch.ids) - shared)
        row.ids += branch.ids[shared:]
        row.positions += range(shared, len(branch.ids))
        row.ends += [0] * (len(branch.ids) - shared)
        for index in path:
            row.ends[index] = len(row.ids)
        for reply in branch.replies:
            row.replies.append(reply)
            row.predictors += path[reply.start - 1 : reply.start - 1 + len(reply.tokens.sampled_ids)]
        previous = branch.ids
    return row
