"""An episode's conversations in OpenAI's chat form, for exports and traces."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from rollproof.episode import Episode, ToolCall
from rollproof.harness.rlm_prompts import PYTHON_TOOL
from rollproof.transcript import Turn, runs_blocks, turn_at

Json = dict[str, Any]


@dataclass(frozen=True)
class Exchange:
    """A reply of the assistant, and the tool messages that answer it."""

    turn: Turn
    calls: dict[str, ToolCall]
    """The well-formed ones, by an id that is unique in the episode."""
    results: list[tuple[str | None, int]]
    """The id that each tool message answers, or None if its call could not be read; and that message's index."""


def exchange_at(episode: Episode, path: Sequence[int], place: int) -> Exchange:
    """For the assistant's message `path[place]`."""
    index = path[place]
    turn = turn_at(episode, index)
    ids = {number: f"call_{index}_{number}" for number, call in enumerate(turn.calls) if not call.problem}
    answers = takewhile(lambda later: episode.messages[later].message.role == "tool", path[place + 1 :])
    calls = {name: turn.calls[number] for number, name in ids.items()}
    return Exchange(turn, calls, [(ids.get(number), answer) for number, answer in enumerate(answers)])


def chat_messages(episode: Episode, path: Sequence[int]) -> list[Json]:
    """`path` is one of `transcript.conversations`, or a `transcript.path_to`. A call that never ran has no result."""
    messages: list[Json] = []
    for place, index in enumerate(path):
        message = episode.messages[index].message
        if message.role == "assistant":
            messages += _messages_of(episode, exchange_at(episode, path, place))
        elif message.role != "tool":
            messages.append({"role": message.role, "content": message.content})
    return messages


def chat_tools(episode: Episode) -> list[Json]:
    """Fenced code becomes calls of `python`, so that tool is declared for it."""
    return [{"type": "function", "function": t} for t in ([PYTHON_TOOL] if runs_blocks(episode) else episode.tools)]


def _messages_of(episode: Episode, exchange: Exchange) -> Iterator[Json]:
    reply: Json = {"role": "assistant", "content": exchange.turn.narration}
    if exchange.turn.reasoning:
        reply["reasoning_content"] = exchange.turn.reasoning
    if exchange.calls:
        reply["tool_calls"] = [
            {
                "id": name,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
            }
            for name, call in exchange.calls.items()
        ]
    yield reply
    # A tool message must name a call and follow it directly, so the answers to unreadable calls come last, as a user's.
    for name, index in sorted(exchange.results, key=lambda result: result[0] is None):
        sender = {"role": "tool", "tool_call_id": name} if name else {"role": "user", "name": "harness"}
        yield sender | {"content": episode.messages[index].message.content}
