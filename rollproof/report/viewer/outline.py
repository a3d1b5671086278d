"""An episode's tree of messages in reading order: a thread for each agent, nested under the call that started it."""

import json
from dataclasses import dataclass, field
from typing import Any

from rollproof.episode import Episode, ToolCall
from rollproof.harness.rlm_prompts import SUMMARISE
from rollproof.transcript import Turn, turn_at

Item = dict[str, Any]


@dataclass
class _Thread:
    items: list[Item] = field(default_factory=list)
    last: int | None = None
    waiting: list[Item] = field(default_factory=list)
    """The tool calls of its last reply that have no result yet."""


def outline(episode: Episode) -> list[Item]:
    """The threads that no call started: the main agent's."""
    turns = {call.message: turn for turn, call in enumerate(episode.calls)}
    threads: dict[str, _Thread] = {}
    roots: list[Item] = []
    for index, node in enumerate(episode.messages):
        if node.agent not in threads:
            # Messages are stored as they happen, so the call that its parent is waiting for now is the one.
            parent = threads.get(node.agent.rpartition(".")[0])
            threads[node.agent] = _Thread()
            siblings = parent.waiting[0]["threads"] if parent and parent.waiting else roots
            siblings.append({"agent": node.agent, "items": threads[node.agent].items})
        thread, message = threads[node.agent], node.message
        item: Item = {"index": index, "role": message.role, "turn": turns.get(index)}
        if thread.last is not None and node.parent != thread.last:
            item["restart"] = {"after": node.parent, "compacted": _is_summary(episode, thread.last)}
        if message.role == "assistant":
            item |= _reply(turn_at(episode, index))
            thread.waiting = list(item["calls"])
        elif message.role == "tool" and thread.waiting:
            answered = thread.waiting.pop(0)
            answered["answered"], item["tool"], item["number"] = True, answered["name"], answered["number"]
        thread.items.append(item)
        thread.last = index
    return roots


def fields(record: dict[str, Any]) -> list[tuple[str, str]]:
    """As text, since JavaScript would round large numbers and reorder keys."""
    return [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in record.items()
    ]


def _reply(turn: Turn) -> Item:
    calls = [_tool_call(call, number if len(turn.calls) > 1 else None) for number, call in enumerate(turn.calls, 1)]
    return {"reasoning": turn.reasoning, "narration": turn.narration, "calls": calls}


def _tool_call(call: ToolCall, number: int | None) -> Item:
    """Where a reply has several calls, their numbers pair them with their results."""
    arguments = {"json": json.dumps(call.arguments, ensure_ascii=False), "fields": fields(call.arguments)}
    return {"name": call.name, "number": number, "problem": call.problem, "threads": [], "answered": False, **arguments}


def _is_summary(episode: Episode, index: int) -> bool:
    asked = episode.messages[index].parent
    return asked is not None and episode.messages[asked].message.content == SUMMARISE
