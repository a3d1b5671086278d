"""The record that everything else reads. Messages and calls are both trees, so nothing shared is stored twice."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Finish = Literal["stop", "length"]
Cause = Literal["generation", "context", "turns", "tool_calls", "time"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
BUDGET_SETTINGS: dict[Cause, str] = {
    "generation": "sampling.max_tokens",
    "context": "limits.context_tokens",
    "turns": "limits.turns",
    "tool_calls": "limits.tool_calls",
    "time": "limits.seconds",
}


@dataclass(frozen=True)
class ToolCall:
    name: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    """Why the call could not be read. Such a call is never run."""


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    """For the assistant, all that it wrote: reasoning, narration and tool calls."""
    tool_calls: tuple[ToolCall, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class Node:
    """A message's place in the episode's conversations."""

    message: Message
    parent: int | None
    agent: str


@dataclass
class Call:
    """One model call."""

    message: int
    """The index of its reply in `Episode.messages`."""
    parent: int | None
    """The previous call of the same conversation."""
    version: int
    """Of the weights that it ran on."""
    finish: Finish
    prompt_tokens: int | None
    response_tokens: int | None
    """Reasoning included. Both counts are None where an API reports no usage."""
    max_tokens: int
    """What it was allowed: `sampling.max_tokens`, or the room left in the window."""
    forked: bool
    """The template rewrote the history, so the prompt does not extend the parent's ids."""
    reasoning_tokens: int | None = None
    """The part of the response that an API reports as reasoning."""
    started: float | None = None
    """When the engine got it, in Unix time. This and `seconds` are None in runs of format version 1."""
    seconds: float | None = None

    @property
    def span(self) -> range:
        """The reply's places in the prompt and reply together. Not for an API's calls, which may have no counts."""
        assert self.prompt_tokens is not None and self.response_tokens is not None
        return range(self.prompt_tokens, self.prompt_tokens + self.response_tokens)


@dataclass
class Tokens:
    """A call's ids. The prompt is the first `shared` ids of the parent call, then `prompt_ids`."""

    shared: int
    prompt_ids: list[int]
    sampled_ids: list[int]
    """The loss mask is exactly these."""
    logprobs: list[float]
    trainer_logprobs: list[float] | None = None
    engine_prompt_ids: list[int] | None = None
    """The whole prompt as the engine read it, only if that is not what it was sent."""
    routed_experts: str | None = None
    """With `engine.routed_experts`: base64 of an `.npy` array [positions, layers, experts for each token].

    It runs from position `max(0, shared - 1)` to the last but one sampled id.
    """


@dataclass(kw_only=True)
class Episode:
    episode_id: str
    task_id: str
    task: dict[str, Any] = field(default_factory=dict)
    """The data that the environment started it from."""
    stage: str
    step: int
    group: int
    """Episodes of one stage and step that share this number are attempts at the same task."""
    messages: list[Node] = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    """The tool schemas that the model was offered."""
    calls: list[Call] = field(default_factory=list)
    reward: float | None = None
    """The environment's own, before any penalty. None exactly when `error` is set."""
    error: str | None = None
    causes: list[Cause] = field(default_factory=list)
    """Each budget that ended the episode or cut one of its calls, in order. Only `rollout.budget` adds to it."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The environment's own."""
    counts: dict[str, float] = field(default_factory=dict)
    """The harness's: tool calls, parse errors, clipped observations and the like."""
    seconds: float = 0.0
    started: float | None = None
    """In Unix time. None in runs of format version 1."""

    @property
    def prompt_tokens(self) -> int | None:
        return total(call.prompt_tokens for call in self.calls)

    @property
    def response_tokens(self) -> int | None:
        return total(call.response_tokens for call in self.calls)

    @property
    def truncated(self) -> bool:
        return bool(self.causes)

    @property
    def truncation_cause(self) -> Cause | None:
        return self.causes[0] if self.causes else None


@dataclass(kw_only=True)
class EvalEpisode(Episode):
    """Text and lengths only, so it cannot be trained on."""


@dataclass(kw_only=True)
class TrainEpisode(Episode):
    tokens: list[Tokens] = field(default_factory=list)
    """One for each call."""
    train_reward: float | None = None
    """The reward after the truncation penalty."""
    advantage: float | None = None

    def ids(self, call: int) -> list[int]:
        """A call's whole prompt, followed by what it sampled."""
        lineage = [call]
        while (parent := self.calls[lineage[-1]].parent) is not None:
            lineage.append(parent)
        ids: list[int] = []
        for tokens in (self.tokens[index] for index in reversed(lineage)):
            ids[tokens.shared :] = tokens.prompt_ids + tokens.sampled_ids
        return ids


def total(counts: Iterable[int | None]) -> int | None:
    """Unknown if any part is."""
    parts = list(counts)
    return None if None in parts else sum(filter(None, parts))


def varied_groups(episodes: Sequence[TrainEpisode]) -> list[TrainEpisode]:
    """The episodes that an update learns from: those with a reward, in groups whose rewards differ."""
    varied = {(episode.step, episode.group) for episode in episodes if episode.advantage}
    return [e for e in episodes if (e.step, e.group) in varied and e.advantage is not None]


@dataclass(frozen=True)
class Update:
    """One optimiser step."""

    loss: float
    """The mean over the batch's loss tokens."""
    grad_norm: float
    """Before clipping. If it is not finite, no step was taken."""
    moved_share: float | None
    """Of the master weights that had a gradient, the share that changed. None if none had one."""
    loss_tokens: int
    packed_tokens: int
    """What the forward passes computed, shared prefixes once."""

    def metrics(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}
