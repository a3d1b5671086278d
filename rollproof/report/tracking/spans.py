"""An episode as a tree of spans, with messages in the OpenAI form that MLflow's chat view reads."""

import json
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import Any

from rollproof.episode import Call, Episode
from rollproof.report.chat_format import chat_messages, chat_tools, exchange_at
from rollproof.transcript import conversations, path_to

MESSAGES = 600
"""A trace shows an episode's first so many messages, and opens at most so many tool spans."""


@dataclass(eq=False)
class Step:
    """One span. Times are in Unix seconds."""

    name: str
    kind: str
    parent: Step | None
    start: float
    end: float
    inputs: Any = None
    outputs: Any = None
    attributes: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


def steps_of(episode: Episode, model: str, run_started: float) -> list[Step]:
    """Parents come before their children. Where the episode has no times, it begins with the run."""
    shown = replace(episode, messages=episode.messages[:MESSAGES])
    tree = _Tree(shown, model, episode.started or run_started)
    for index in range(len(shown.messages)):
        tree.add(index)
    for path in conversations(shown):
        tree.show(path)
    if left_out := len(episode.messages) - len(shown.messages):
        note = f"[{left_out} more messages are in the run's report]"
        tree.root.outputs["messages"].append({"role": "system", "content": note})
    for step in reversed(tree.steps[1:]):
        assert step.parent
        step.parent.end = max(step.parent.end, step.end)
    return tree.steps


class _Tree:
    def __init__(self, episode: Episode, model: str, start: float) -> None:
        self._episode, self._model, self._now = episode, model, start
        self._calls = {call.message: (number, call) for number, call in enumerate(episode.calls)}
        self.root = Step(episode.episode_id, "AGENT", None, start, start + episode.seconds, error=episode.error)
        self.root.attributes = {"task": json.dumps(episode.task, ensure_ascii=False)}
        if tools := chat_tools(episode):
            self.root.attributes["mlflow.chat.tools"] = tools
        self.steps = [self.root]
        self._agents = {node.agent: self.root for node in episode.messages[:1]}
        self._waiting: dict[str, deque[Step]] = defaultdict(deque)
        """Each agent's calls that have no result yet."""
        self._running: dict[str, list[Step]] = defaultdict(list)
        self._tools_left = MESSAGES

    def add(self, index: int) -> None:
        node = self._episode.messages[index]
        agent, waiting = self._agent(node.agent), self._waiting[node.agent]
        if index in self._calls:
            self._reply(agent, node.agent, *self._calls[index])
        elif node.message.role == "tool" and waiting:
            waiting.popleft().outputs = node.message.content

    def show(self, path: list[int]) -> None:
        """An agent's span holds its whole conversation. After a compaction, the new one follows."""
        nodes = self._episode.messages
        agent = self._agents[nodes[path[-1]].agent]
        opening = next((place for place, index in enumerate(path) if index in self._calls), len(path))
        if agent.inputs is None:
            agent.inputs, agent.outputs = {"messages": _chat(self._episode, path[:opening])}, {"messages": []}
            path = path[opening:]
        agent.outputs["messages"] += _chat(self._episode, path)

    def _agent(self, name: str) -> Step:
        """`main.2` was started by the call of `main` that has no result yet."""
        if name not in self._agents:
            caller = name.rpartition(".")[0]
            parent = next(iter(self._waiting[caller]), None) or self._agents.get(caller, self.root)
            self._agents[name] = self._open(Step(name, "AGENT", parent, parent.start, parent.start))
        return self._agents[name]

    def _reply(self, agent: Step, name: str, number: int, call: Call) -> None:
        episode, path = self._episode, path_to(self._episode, call.message)
        start = call.started or self._now
        end = start + (call.seconds or 0)
        self._now = end + 1e-6  # keeps the order where there are no times
        for tool in self._running.pop(name, []):  # tools are not timed, so they last until the agent's next call
            tool.end = max(tool.start, start)
        # Only what is new since the previous reply, or a trace would grow with the square of the turns.
        since = 0 if call.parent is None else path.index(episode.calls[call.parent].message)
        choice = {"index": 0, "message": _chat(episode, path[-1:])[0], "finish_reason": call.finish}
        title = f"call {number}" + (" (cut off)" if call.finish == "length" else "")
        inputs = {"messages": _chat(episode, path[since:-1]), "max_tokens": call.max_tokens}
        step = self._open(Step(title, "CHAT_MODEL", agent, start, end, inputs, {"choices": [choice]}))
        step.attributes = {"mlflow.llm.model": self._model, "weights_version": call.version, "earlier_messages": since}
        if usage := usage_of(call.prompt_tokens, call.response_tokens):
            step.attributes["mlflow.chat.tokenUsage"] = usage
        self._waiting[name].clear()
        for asked in exchange_at(episode, path[-1:], 0).turn.calls[: self._tools_left]:
            arguments = {key: v if isinstance(v, str) else json.dumps(v) for key, v in asked.arguments.items()}
            tool = Step(asked.name or "unreadable call", "TOOL", agent, end, end, arguments, error=asked.problem)
            self._waiting[name].append(self._open(tool))
            self._running[name].append(tool)
            self._tools_left -= 1

    def _open(self, step: Step) -> Step:
        self.steps.append(step)
        return step


def usage_of(prompt: int | None, response: int | None) -> dict[str, int]:
    if prompt is None or response is None:
        return {}
    return {"input_tokens": prompt, "output_tokens": response, "total_tokens": prompt + response}


def _chat(episode: Episode, path: list[int]) -> list[dict[str, Any]]:
    """The chat view shows reasoning only under its own key."""
    return [
        {"reasoning" if key == "reasoning_content" else key: value for key, value in message.items()}
        for message in chat_messages(episode, path)
    ]
