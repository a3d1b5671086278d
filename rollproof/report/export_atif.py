"""An episode as a trajectory in ATIF, Harbor's format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from rollproof.episode import Episode, TrainEpisode, total
from rollproof.report.chat_format import Json, chat_tools, exchange_at
from rollproof.transcript import conversations

_COMPACTION = {
    "source": "system",
    "message": "The history was replaced by the steps that follow.",
    "extra": {"context_management": {"type": "compaction", "boundary": "replace"}},
}
_NO_MESSAGES = {"source": "system", "message": "The episode ended before its first message."}


@dataclass(frozen=True)
class Trajectories:
    """One for each of the episode's agents. Sub-agents' are embedded in their parent's."""

    episode: Episode
    run_name: str
    agent: Json
    """ATIF's `name` and `version`, and `model_name` if a model wrote the replies."""

    def root(self, extra: Json) -> Json:
        return self._trajectory(self.episode.messages[0].agent if self.episode.messages else "main") | {"extra": extra}

    def _trajectory(self, agent: str) -> Json:
        messages = self.episode.messages
        children: dict[str, int] = {}  # by name, its first message
        for index, node in enumerate(messages):
            if node.agent.rpartition(".")[0] == agent:
                children.setdefault(node.agent, index)
        steps = list(self._steps(agent, children)) or [_NO_MESSAGES]
        calls = [call for call in self.episode.calls if messages[call.message].agent == agent]
        return _present(
            schema_version="ATIF-v1.8",
            session_id=f"{self.run_name}/{self.episode.episode_id}",
            trajectory_id=self._id(agent),
            agent=self.agent | _present(tool_definitions=chat_tools(self.episode) or None),
            steps=[{"step_id": number, **step} for number, step in enumerate(steps, 1)],
            final_metrics=_present(
                total_prompt_tokens=total(call.prompt_tokens for call in calls),
                total_completion_tokens=total(call.response_tokens for call in calls),
                total_steps=len(steps),
            ),
            subagent_trajectories=[self._trajectory(child) for child in children] or None,
        )

    def _steps(self, agent: str, children: dict[str, int]) -> Iterator[Json]:
        messages, seen = self.episode.messages, set[int]()
        sampled = {call.message for call in self.episode.calls}
        for path in conversations(self.episode):
            if messages[path[0]].agent != agent:
                continue
            if seen:
                yield _COMPACTION
            for place, index in enumerate(path):
                message = messages[index].message
                is_example = message.role == "assistant" and index not in sampled  # a client wrote it into the prompt
                copied = {"is_copied_context": True} if index in seen or is_example else {}
                if message.role == "assistant":
                    yield self._reply(path, place, children) | (copied or self._measures(index))
                elif message.role != "tool":
                    yield {"source": message.role, "message": message.content, **copied}
            seen.update(path)

    def _reply(self, path: Sequence[int], place: int, children: dict[str, int]) -> Json:
        exchange, results, since = exchange_at(self.episode, path, place), [], path[place]
        answers = exchange.results
        if path[-1] == (answers[-1][1] if answers else since):  # the episode may have ended inside the next call
            running = [name for name in exchange.calls if name not in dict(answers)][:1]
            answers = [*answers, *((name, self._next_of(path[-1])) for name in running)]
        for name, index in answers:
            # Messages are numbered as they are recorded, so a call's sub-agents lie between it and its result.
            started = [{"trajectory_id": self._id(child)} for child, first in children.items() if since < first < index]
            content = self.episode.messages[index].message.content if index in path else None
            if started or content is not None:
                results.append(_present(source_call_id=name, content=content, subagent_trajectory_ref=started or None))
            since = index
        calls = [
            {"tool_call_id": name, "function_name": call.name, "arguments": call.arguments}
            for name, call in exchange.calls.items()
        ]
        return _present(
            source="agent",
            message=exchange.turn.narration,
            reasoning_content=exchange.turn.reasoning or None,
            tool_calls=calls or None,
            observation={"results": results} if results else None,
        )

    def _next_of(self, index: int) -> int:
        """The same agent's next message, or the end."""
        messages = self.episode.messages
        later = (n for n in range(index + 1, len(messages)) if messages[n].agent == messages[index].agent)
        return next(later, len(messages))

    def _measures(self, index: int) -> Json:
        episode = self.episode
        number, call = next((number, call) for number, call in enumerate(episode.calls) if call.message == index)
        metrics = _present(prompt_tokens=call.prompt_tokens, completion_tokens=call.response_tokens)
        if call.reasoning_tokens is not None:
            metrics["extra"] = {"reasoning_tokens": call.reasoning_tokens}
        if isinstance(episode, TrainEpisode):
            tokens = episode.tokens[number]
            metrics |= _present(
                prompt_token_ids=episode.ids(number)[: call.prompt_tokens],
                completion_token_ids=tokens.sampled_ids,
                logprobs=tokens.logprobs if "model_name" in self.agent else None,
            )
        text = episode.messages[index].message.content
        return _present(
            timestamp=datetime.fromtimestamp(call.started, UTC).isoformat() if call.started else None,
            metrics=metrics or None,
            extra={"text": text, "finish": call.finish, "forked": call.forked, "weights_version": call.version},
        )

    def _id(self, agent: str) -> str:
        return f"{self.run_name}/{self.episode.episode_id}/{agent}"


def _present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
