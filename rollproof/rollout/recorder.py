"""The choke point. Every model call of an episode is budgeted and recorded here."""

import contextlib
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rollproof.config import SamplingSettings
from rollproof.engine.api import ApiEngine
from rollproof.engine.interface import PromptTooLongError
from rollproof.episode import Call, Episode, EvalEpisode, Message, Tokens, TrainEpisode
from rollproof.errors import EpisodeError
from rollproof.rollout.budget import Budget
from rollproof.rollout.channel import Channel, Tools
from rollproof.rollout.history import History
from rollproof.rollout.message_tree import MessageTree
from rollproof.rollout.policy import Policy
from rollproof.rollout.renderer import Renderer
from rollproof.rollout.text_channel import TextChannel
from rollproof.rollout.token_channel import TokenChannel


@dataclass(frozen=True)
class Reply:
    message: Message
    answer: str
    """Its text without the reasoning."""
    call: Call

    @property
    def cut(self) -> bool:
        return self.call.finish == "length"


class Recorder(MessageTree):
    def __init__(
        self,
        episode: Episode,
        budget: Budget,
        policy: Policy[Any],
        renderer: Renderer | None,
        sampling: SamplingSettings,
        seed: str,
    ) -> None:
        """An API needs no renderer."""
        super().__init__(episode.messages)
        self._episode, self._budget, self._policy, self.seed = episode, budget, policy, seed
        self._channel: Channel[Any]
        if renderer:
            self._channel = TokenChannel(episode, policy.engine, renderer, sampling)
        else:
            assert isinstance(policy.engine, ApiEngine) and isinstance(episode, EvalEpisode)
            self._channel = TextChannel(policy.engine, sampling, budget.queueing)
        self._histories: dict[int, tuple[int, Any]] = {}  # by a reply's index: its call, and all up to its end
        self._latest: tuple[tuple[int, Tools], Any] | None = None

    def prompt_tokens(self, messages: Sequence[Message], tools: Tools, agent: str) -> int:
        """For an API, an estimate."""
        return self._channel.size(self._prompt(messages, tools, self.note(messages, agent)))[1]

    async def call(self, messages: Sequence[Message], tools: Tools, agent: str) -> Reply:
        path = self.note(messages, agent)
        return await self._send(path, self._prompt(messages, tools, path), tools, agent)

    async def call_with_ids(self, ids: list[int], agent: str) -> tuple[Reply, Tokens]:
        """For a client that renders for itself. What it adds to an earlier call's ids is recorded as a user message."""
        if not (isinstance(self._episode, TrainEpisode) and isinstance(self._channel, TokenChannel)):
            raise EpisodeError("An eval asks for text only, so it cannot answer the token route. Use chat completions.")
        renderer = self._channel.renderer
        longest_first = sorted(
            ((past.length, index, past) for index, (_, past) in self._histories.items()), reverse=True
        )
        known, parent, past = next((each for each in longest_first if each[2].opens(ids)), (0, None, None))
        if (highest := max(ids[known:], default=0)) >= renderer.vocabulary_size:
            raise EpisodeError(f"The token id {highest} is not among the model's {renderer.vocabulary_size}.")
        added = self.add(Message("user", renderer.decode(ids[known:])), parent, agent)
        path = [added] if parent is None else [parent, added]
        reply = await self._send(path, History("", ids[known:], past), [], agent)
        return reply, self._episode.tokens[-1]

    async def _send(self, path: list[int], prompt: Any, tools: Tools, agent: str) -> Reply:
        parent, history = self._parent(path)
        self._episode.tools += [tool for tool in tools if tool not in self._episode.tools]
        allowed = self._budget.take_turn(self._channel.size(prompt)[0])
        seed = _seed_from(f"{self.seed}/{agent}/{self._budget.turns_left}")
        async with contextlib.AsyncExitStack() as stack:
            with self._budget.queueing():
                version = await stack.enter_async_context(self._policy.seat())
            started = time.time()
            try:
                said, after = await self._channel.send(prompt, history, tools, allowed, seed)
            except PromptTooLongError:
                self._budget.exhaust("context")

        index = self.add(said.message, path[-1], agent)
        self._histories[index] = len(self._episode.calls), after
        counts, times = (said.prompt_tokens, said.response_tokens, allowed), (started, time.time() - started)
        self._episode.calls.append(
            Call(index, parent, version, said.finish, *counts, said.forked, said.reasoning_tokens, *times)
        )
        self._budget.settle(self._episode.calls[-1])
        return Reply(said.message, said.answer, self._episode.calls[-1])

    def _prompt(self, messages: Sequence[Message], tools: Tools, path: list[int]) -> Any:
        """A harness may ask for a prompt's size just before it sends it."""
        if self._latest is None or self._latest[0] != (path[-1], tools):
            self._latest = (path[-1], tools), self._channel.prompt(messages, tools, self._parent(path)[1])
        return self._latest[1]

    def _parent(self, path: list[int]) -> tuple[int | None, Any]:
        """The call whose reply ends the longest prefix of the conversation."""
        return next((self._histories[index] for index in reversed(path) if index in self._histories), (None, None))


def _seed_from(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])
