"""Pack episodes as prefix trees, so that a group's prompt and an episode's history are computed once."""

import itertools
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


def pack(episodes: Iterable[TrainEpisode], budget: int, attention_span: int) -> list[Row]:
    """A branch that is longer than `budget`, or than the model's `attention_span`, gets a row of its own, uncut."""
    trees: list[list[Branch]] = []
    size, previous = 0, Branch([], [])
    # In sorted order, a branch shares the most with the one before it.
    for branch in sorted((branch for episode in episodes for branch in branches(episode)), key=lambda b: b.ids):
        size += len(branch.ids) - shared_length(branch.ids, previous.ids)
        if not trees or size > budget or max(len(branch.ids), len(previous.ids)) > attention_span:
            trees.append([])
            size = len(branch.ids)
        trees[-1].append(branch)
        previous = branch
    return [_row(tree) for tree in trees]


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
