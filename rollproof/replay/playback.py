"""Plays one stored episode again, through its harness, with each agent's stored replies in their order."""

import dataclasses
import time
from collections import defaultdict, deque
from collections.abc import Sequence

from rollproof.config import Settings
from rollproof.envhost.client import Environment, Task
from rollproof.episode import Call, Cause, Episode, EvalEpisode, Message
from rollproof.errors import EpisodeError
from rollproof.harness.rlm_prompts import SUMMARISE
from rollproof.rollout.budget import Budget
from rollproof.rollout.channel import Tools
from rollproof.rollout.message_tree import MessageTree
from rollproof.rollout.play import Harness, Play
from rollproof.rollout.recorder import Reply
from rollproof.rollout.runner import episode_seed
from rollproof.rollout.tool_calls import without_reasoning


class Playback(MessageTree):
    """Stands where the recorder does."""

    def __init__(self, stored: Episode, episode: Episode, budget: Budget, seed: str, opens_reasoning: bool) -> None:
        super().__init__(episode.messages)
        self._stored, self._episode, self._budget, self.seed = stored, episode, budget, seed
        self._opens_reasoning = opens_reasoning
        self._calls: dict[str, deque[Call]] = defaultdict(deque)
        self._latest: dict[str, int] = {}
        for call in stored.calls:
            self._calls[stored.messages[call.message].agent].append(call)

    def prompt_tokens(self, messages: Sequence[Message], tools: Tools, agent: str) -> int:
        """Without a tokenizer: too many exactly where the stored episode was asked for a summary."""
        return 2**62 if self._to_come(agent)[:1] == [Message("user", SUMMARISE)] else 0

    async def call(self, messages: Sequence[Message], tools: Tools, agent: str) -> Reply:
        path = self.note(messages, agent)
        self._episode.tools += [tool for tool in tools if tool not in self._episode.tools]
        if not self._calls[agent]:
            self._budget.exhaust(self._what_ended(agent))
        call = self._calls[agent].popleft()
        message = self._stored.messages[call.message].message
        parent = None if call.parent is None else self._latest.get(agent)
        self._latest[agent] = len(self._episode.calls)
        self._episode.calls.append(dataclasses.replace(call, message=self.add(message, path[-1], agent), parent=parent))
        self._budget.settle(call)
        return Reply(message, without_reasoning(message.content, self._opens_reasoning), call)

    def _to_come(self, agent: str) -> list[Message]:
        position = sum(node.agent == agent for node in self._episode.messages)
        return [node.message for node in self._stored.messages if node.agent == agent][position:]

    def _what_ended(self, agent: str) -> Cause:
        """Only a full window ends a sub-agent and lets its parent go on, to its next message or sub-agent."""
        unstarted = {node.agent for node in self._stored.messages} - {node.agent for node in self._episode.messages}
        spent = [cause for cause in self._stored.causes if cause in ("turns", "tool_calls", "time")]
        if "context" in self._stored.causes and (not spent or unstarted or self._to_come(agent.rpartition(".")[0])):
            return "context"
        return spent[0] if spent else "turns"


@dataclasses.dataclass(frozen=True)
class Replayer:
    settings: Settings
    environment: Environment
    harness: Harness
    opens_reasoning: bool
    """The stored run's chat template opened a `<think>` block in each prompt."""

    async def play(self, stored: Episode) -> tuple[EvalEpisode, EpisodeError | None]:
        """The new episode, and any error that ended it."""
        names = ("episode_id", "task_id", "task", "stage", "step", "group")
        episode, failure = EvalEpisode(**{name: getattr(stored, name) for name in names}, started=time.time()), None
        episode.counts = dict.fromkeys(("tool_calls", "tool_errors", *self.harness.counters), 0.0)
        budget = Budget(episode, self.settings.limits, self.settings.sampling.max_tokens)
        playback = Playback(stored, episode, budget, episode_seed(self.settings.run.seed, stored), self.opens_reasoning)
        try:
            async with self.environment.session(Task(stored.task_id, stored.task)) as session:
                async with budget.running(session.seconds):
                    await self.harness.run(Play(session, playback, episode.counts, budget))
                episode.reward, episode.metrics = await session.score()
        except EpisodeError as error:
            episode.error, failure = str(error), error
        episode.seconds = time.time() - (episode.started or 0)
        return episode, failure
