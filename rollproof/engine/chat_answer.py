"""A chat completion, read the same way whichever server wrote it."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeInt

from rollproof.episode import Finish
from rollproof.errors import EpisodeError

_FAILED = ("content_filter", "function_call_filter", "error", "abort", "insufficient_system_resource")
_CUT = ("length", "max_tokens", "model_length")


class _Function(BaseModel):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class ApiToolCall(BaseModel):
    model_config = ConfigDict(extra="allow")  # such as a thought's signature, which the next request must repeat
    id: str | None = None
    function: _Function

    @property
    def arguments(self) -> str:
        given = self.function.arguments
        return json.dumps(given, ensure_ascii=False) if isinstance(given, dict) else given or ""


class _Part(BaseModel):
    text: str = ""
    thinking: str | list[_Part] = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: Any = None
    tool_calls: list[ApiToolCall] | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    stop_reason: int | str | None = None


class _Details(BaseModel):
    reasoning_tokens: NonNegativeInt | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt | None = None
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    completion_tokens_details: _Details | None = None


class _Answer(BaseModel):
    choices: tuple[_Choice]
    usage: _Usage | None = None
    model: str | None = None


@dataclass(frozen=True)
class Completion:
    text: str
    reasoning: str
    tool_calls: list[ApiToolCall]
    finish: Finish
    prompt_tokens: int | None
    response_tokens: int | None
    """Reasoning included. A count is None where the server gives none."""
    reasoning_tokens: int | None
    thought_fields: dict[str, Any]
    """The reasoning as the server spelled it. Some models need it back to go on after a tool call."""
    model: str | None
    """What the server says it ran, often with a date."""


CUT_BEFORE_TEXT = Completion("", "", [], "length", None, None, None, {}, None)


def read_completion(text: str, max_tokens: int | None) -> Completion:
    """Raises `ValueError` if it is none."""
    # Half a surrogate pair becomes "?": Parquet accepts none.
    answer = _Answer.model_validate_json(json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace"))
    (choice,), usage = answer.choices, answer.usage or _Usage()
    message, reason = choice.message or _Message(), choice.finish_reason or ""
    if reason.startswith(_FAILED):  # Gemini adds a cause: `content_filter: RECITATION`
        raise EpisodeError(f"The API ended the reply with finish_reason={reason}.")
    if not (choice.message or reason in _CUT):
        raise ValueError("no message")
    parts = message.content if isinstance(message.content, list) else [_Part(text=message.content or "")]
    # No reply has no tokens, so a 0 stands for a server that does not count. Some count reasoning only in the total.
    prompt, response = usage.prompt_tokens or None, usage.completion_tokens or None
    if prompt and usage.total_tokens:
        response = max(response or 0, usage.total_tokens - prompt) or None
    # A server that finds a tool call may say `tool_calls` although the cap cut the reply.
    cut = reason in _CUT or (reason != "stop" and bool(response and max_tokens and response >= max_tokens))
    stop_string = choice.stop_reason if isinstance(choice.stop_reason, str) and reason == "stop" else ""
    return Completion(
        ("".join(part.text for part in parts) or message.refusal or "") + stop_string,
        message.reasoning_content or message.reasoning or "".join(map(_thinking, parts)),
        message.tool_calls or [],
        "length" if cut else "stop",
        prompt,
        response,
        (usage.completion_tokens_details or _Details()).reasoning_tokens,
        message.model_dump(include={"reasoning_content", "reasoning", "reasoning_details"}, exclude_none=True),
        answer.model,
    )


def _thinking(part: _Part) -> str:
    return part.thinking if isinstance(part.thinking, str) else "".join(inner.text for inner in part.thinking)
