"""To an API that takes chat messages. Its replies are recorded in the same form as a local model's."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rollproof.config import SamplingSettings
from rollproof.engine.api import ApiEngine
from rollproof.engine.chat_answer import ApiToolCall, Completion
from rollproof.engine.chat_api import Waiting
from rollproof.episode import Message, ToolCall
from rollproof.rollout.channel import Said, Tools
from rollproof.rollout.tool_calls import (
    CUT_OFF,
    declare_tools,
    parse_arguments,
    parse_tool_calls,
    tool_response,
    without_reasoning,
    write_tool_call,
)

CHARS_PER_TOKEN = 3
"""For text that the server has not counted yet. On the low side, so that a summary comes early rather than late."""


@dataclass(frozen=True)
class Chat:
    sent: list[dict[str, Any]]
    """One for each message of the conversation."""
    counted: int = 0
    """Tokens, by the server's last count."""
    uncounted_chars: int = 0


@dataclass(frozen=True)
class TextChannel:
    engine: ApiEngine
    sampling: SamplingSettings
    waiting: Waiting

    def prompt(self, messages: Sequence[Message], tools: Tools, history: Chat | None) -> Chat:
        chat = history or Chat([], 0, len(json.dumps(tools)))
        sent, new = list(chat.sent), messages[len(chat.sent) :]
        unanswered = (call["id"] for call in (sent[-1].get("tool_calls", ()) if sent else ()))
        for message in new:
            if message.role != "tool":
                sent.append({"role": message.role, "content": message.content})
            elif call_id := next(unanswered, None):
                sent.append({"role": "tool", "tool_call_id": call_id, "content": message.content})
            else:  # the call was written as text
                sent.append({"role": "user", "content": tool_response(message.content) if tools else message.content})
        return Chat(sent, chat.counted, chat.uncounted_chars + sum(len(message.content) for message in new))

    def size(self, prompt: Chat) -> tuple[int, int]:
        return prompt.counted, prompt.counted + prompt.uncounted_chars // CHARS_PER_TOKEN

    async def send(
        self, prompt: Chat, history: Chat | None, tools: Tools, max_tokens: int, seed: int
    ) -> tuple[Said, Chat]:
        messages = prompt.sent
        fields: dict[str, Any] = {"temperature": self.sampling.temperature, "seed": seed % 2**31}
        if self.sampling.stop:
            fields["stop"] = self.sampling.stop
        if tools and self.engine.native_tools:
            fields["tools"] = [{"type": "function", "function": tool} for tool in tools]
        elif tools:
            messages = _declaring(messages, tools)
        reply = await self.engine.complete(messages, max_tokens=max_tokens, waiting=self.waiting, **fields)
        said, echo = _read(reply, bool(tools), len(prompt.sent))
        # Reasoning may be dropped from the next prompt, so of the reply only what it says is taken to stay.
        if reply.prompt_tokens is None:
            return said, Chat([*prompt.sent, echo], prompt.counted, prompt.uncounted_chars + len(said.answer))
        return said, Chat([*prompt.sent, echo], reply.prompt_tokens, len(said.answer))


def _declaring(messages: list[dict[str, Any]], tools: Tools) -> list[dict[str, Any]]:
    system = [messages[0]["content"]] if messages[0]["role"] == "system" else []
    return [{"role": "system", "content": "\n\n".join([*system, declare_tools(tools)])}, *messages[len(system) :]]


def _read(reply: Completion, has_tools: bool, position: int) -> tuple[Said, dict[str, Any]]:
    """The reply for the record, and as the server is to get it back."""
    cut = reply.finish == "length"
    text = without_reasoning(reply.text, opened=not reply.reasoning and "</think>" in reply.text)
    native = reply.tool_calls if has_tools else []
    calls = tuple(_call(call, cut and call is native[-1]) for call in native)
    written = [_written(given, call) for given, call in zip(native, calls, strict=True)]
    thought = f"<think>\n{reply.reasoning}\n</think>\n\n" if reply.reasoning else ""
    content = thought + "\n".join(filter(None, [reply.text, *written]))
    echo: dict[str, Any] = {"role": "assistant", "content": reply.text, **reply.thought_fields}
    if native:
        echo["tool_calls"] = [
            {
                **(given.model_extra or {}),
                "id": given.id or f"call{position:03}{index:02}",
                "type": "function",
                # Servers parse the history's arguments too, and would refuse broken ones.
                "function": {"name": given.function.name or "unnamed", "arguments": json.dumps(call.arguments)},
            }
            for index, (given, call) in enumerate(zip(native, calls, strict=True))
        ]
    elif has_tools:  # a server without a tool parser leaves the calls in the text
        calls = parse_tool_calls(text, cut)
    answer = "\n".join(filter(None, [text, *written]))
    counts = reply.prompt_tokens, reply.response_tokens, reply.reasoning_tokens
    return Said(Message("assistant", content, calls), answer, reply.finish, *counts), echo


def _call(given: ApiToolCall, may_be_cut: bool) -> ToolCall:
    # Some servers close a cut call's JSON themselves, so that it parses is no sign that it is whole.
    if may_be_cut:
        return ToolCall(problem=CUT_OFF)
    return parse_arguments(given.function.name or "", given.arguments.strip() or "{}")


def _written(given: ApiToolCall, call: ToolCall) -> str:
    if call.problem is None:
        return write_tool_call(call)
    return f'<tool_call>\n{{"name": {json.dumps(given.function.name)}, "arguments": {given.arguments}\n</tool_call>'
