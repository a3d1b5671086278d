"""Replies in OpenAI's form, and back. One that returns as it left is the recorded one, so its ids are extended."""

import json
from collections.abc import Sequence
from typing import Any

from rollproof.episode import Message, ToolCall
from rollproof.gateway.requests import Function, SentMessage
from rollproof.rollout.recorder import Reply
from rollproof.rollout.tool_calls import TOOL_CALL, parse_arguments, write_tool_call


class Spelling:
    """One episode's."""

    def __init__(self, inline_reasoning: bool) -> None:
        self._inline_reasoning = inline_reasoning
        self._given: list[tuple[SentMessage, list[Message]]] = []
        """Each reply as the client got it, with the conversation that it ends."""

    def give(self, conversation: Sequence[Message], reply: Reply, with_calls: bool) -> dict[str, Any]:
        """A call that is broken or cut off stays in the text, where a server's tool parser leaves it too."""
        written, text = reply.message.content, reply.answer
        thought = written.removesuffix(text) if written != text else ""
        calls = reply.message.tool_calls if with_calls else ()
        message: dict[str, Any] = {"role": "assistant", "content": text}
        if sound := [call for call in calls if call.problem is None]:
            broken = (call.problem is not None for call in calls)
            message["content"] = TOOL_CALL.sub(lambda match: match[0] if next(broken, True) else "", text).strip()
            message["tool_calls"] = [
                {
                    "id": f"call_{len(self._given)}_{index}",
                    "type": "function",
                    "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
                }
                for index, call in enumerate(sound)
            ]
        if self._inline_reasoning:
            message["content"] = thought + message["content"]
        elif thought:
            message["reasoning_content"] = thought.partition("</think>")[0].strip().removeprefix("<think>").strip()
        self._given.append((SentMessage.model_validate(message), [*conversation, reply.message]))
        return message

    def take(self, sent: Sequence[SentMessage]) -> list[Message]:
        messages: list[Message] = []
        for each in sent:
            if each.role == "assistant":
                messages.append(self._recorded(each, messages) or _unknown(each))
            else:
                messages.append(Message("system" if each.role == "developer" else each.role, each.content))
        return messages

    def forks(self, messages: list[Message]) -> bool:
        """Whether this fails to go on from the latest reply."""
        return bool(self._given) and messages[: len(latest := self._given[-1][1])] != latest

    def _recorded(self, sent: SentMessage, before: list[Message]) -> Message | None:
        """Clients drop reasoning, trim text, renumber calls and serialise arguments anew. None of it is a rewrite."""
        gist = _gist(sent)
        ranked = [
            ((given.reasoning_content == sent.reasoning_content, given.content == sent.content, order), path)
            for order, (given, path) in enumerate(self._given)
            if len(path) == len(before) + 1 and _gist(given) == gist and path[:-1] == before
        ]
        return max(ranked)[1][-1] if ranked else None


def _gist(message: SentMessage) -> tuple[str, list[ToolCall]]:
    return message.content.strip(), [_call(call.function) for call in message.tool_calls or ()]


def _call(function: Function) -> ToolCall:
    if isinstance(function.arguments, dict):
        return ToolCall(function.name, function.arguments)
    return parse_arguments(function.name, function.arguments.strip() or "{}")


def _unknown(sent: SentMessage) -> Message:
    """An example in the prompt, or a reply in a history that the client changed. It is context, and is not trained."""
    calls = tuple(_gist(sent)[1])
    thought = f"<think>\n{sent.reasoning_content}\n</think>\n\n" if sent.reasoning_content else ""
    return Message("assistant", thought + "\n".join(filter(None, [sent.content, *map(write_tool_call, calls)])), calls)
