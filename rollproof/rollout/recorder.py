"""The choke point. Every model call of an episode is rendered, budgeted and recorded here."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rollproof.config import SamplingSettings
from rollproof.engine.interface import PromptTooLongError, Request
from rollproof.episode import Call, Episode, Finish, Message, Node, Tokens, TrainEpisode
from rollproof.errors import EpisodeError
from rollproof.prefixes import shared_length
from rollproof.rollout.budget import Budget
from rollproof.rollout.policy import Policy
from rollproof.rollout.renderer import History, Renderer
from rollproof.rollout.tool_calls import parse_tool_calls, without_reasoning

Tools = list[dict[str, Any]]


@dataclass(frozen=True)
class Reply:
    message: Message
    answer: str
    """Its text without the reasoning."""
    cut: bool


class Recorder:
    def __init__(
        self,
        episode: Episode,
        budget: Budget,
        policy: Policy,
        renderer: Renderer,
        sampling: SamplingSettings,
        seed: str,
    ) -> None:
        self._episode, self._budget, self._policy, self._renderer = episode, budget, policy, renderer
        self._sampling, self.seed = sampling, seed
        self._children: dict[tuple[str, int | None, Message], int] = {}
        self._histories: dict[int, tuple[int, History]] = {}  # by a reply's index: its call, and all up to its end

    def note(self, messages: Sequence[Message], agent: str) -> list[int]:
        """Add the messages that are new to the episode's tree, and return the indices of all."""
        path: list[int] = []
        for message in messages:
            parent = path[-1] if path else None
            index = self._children.get((agent, parent, message))
            path.append(self._add(message, parent, agent) if index is None else index)
        return path

    def prompt_tokens(self, messages: Sequence[Message], tools: Tools, agent: str) -> int:
        return len(self._renderer.prompt(messages, tools, self._parent(self.note(messages, agent))[1]).ids)

    async def call(self, messages: Sequence[Message], tools: Tools, agent: str) -> Reply:
        path = self.note(messages, agent)
        parent, history = self._parent(path)
        prompt = self._renderer.prompt(messages, tools, history)
        self._episode.tools += [tool for tool in tools if tool not in self._episode.tools]
        request = Request(
            prompt.ids,
            self._budget.take_turn(len(prompt.ids)),
            self._sampling.temperature,
            _seed_from(f"{self.seed}/{agent}/{self._budget.turns_left}"),
            self._renderer.stop_ids,
            tuple(self._sampling.stop),
        )
        shared = shared_length(history.ids, prompt.ids) if history else 0
        async with contextlib.AsyncExitStack() as stack:
            with self._budget.queueing():
                version = await stack.enter_async_context(self._policy.seat())
            try:
                text, ids, count, finish = await self._generate(request, shared)
            except PromptTooLongError:
                self._budget.exhaust("context")

        cut = finish == "length"
        if cut:
            self._budget.note_cut(count)
        answer = without_reasoning(text, prompt.text)
        message = Message("assistant", text, parse_tool_calls(answer, cut) if tools else ())
        index = self._add(message, path[-1], agent)
        after = History(prompt.text + self._renderer.defuse(text), prompt.ids + ids)
        self._histories[index] = len(self._episode.calls), after
        forked = history is not None and shared < len(history.ids)
        self._episode.calls.append(
            Call(index, parent, version, finish, len(prompt.ids), count, request.max_tokens, forked)
        )
        return Reply(message, answer, cut)

    async def _generate(self, request: Request, shared: int) -> tuple[str, list[int], int, Finish]:
        if not isinstance(self._episode, TrainEpisode):
            completed = await self._policy.engine.complete(request)
            ids = self._renderer.encode(self._renderer.defuse(completed.text))
            return completed.text, ids, completed.token_count, completed.finish
        sampled = await self._policy.engine.sample(request)
        if not 0 < len(sampled.ids) == len(sampled.logprobs):
            raise EpisodeError(f"The engine returned {len(sampled.ids)} ids and {len(sampled.logprobs)} logprobs.")
        misread = None if sampled.prompt_ids == request.prompt_ids else sampled.prompt_ids
        self._episode.tokens.append(
            Tokens(shared, request.prompt_ids[shared:], sampled.ids, sampled.logprobs, None, misread)
        )
        text = self._renderer.decode(sampled.ids[:-1] if sampled.ids[-1] in request.stop_ids else sampled.ids)
        return text, sampled.ids, len(sampled.ids), sampled.finish

    def _parent(self, path: list[int]) -> tuple[int | None, History | None]:
        """The call whose reply ends the longest prefix of the conversation."""
        return next((self._histories[index] for index in reversed(path) if index in self._histories), (None, None))

    def _add(self, message: Message, parent: int | None, agent: str) -> int:
        index = self._children[agent, parent, message] = len(self._episode.messages)
        self._episode.messages.append(Node(message, parent, agent))
        return index


def _seed_from(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7])
