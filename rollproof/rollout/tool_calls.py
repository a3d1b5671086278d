"""The `<tool_call>` JSON format, as Qwen's and Hermes's templates write it."""

import json
import re
from typing import Any

from pydantic_core import from_json

from rollproof.episode import ToolCall

CUT_OFF = "The reply was cut off before this call was complete, so it was not run."
_CALL = re.compile(r"<tool_call>(.*?)(</tool_call>|\Z)", re.DOTALL)
_FORM = '{"name": "tool_name", "arguments": {"argument": "value"}}'


def declare_tools(tools: list[dict[str, Any]]) -> str:
    """For the system prompt of a model whose template does not declare them."""
    listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    return f"Tools:\n{listed}\nTo use a tool, write:\n<tool_call>\n{_FORM}\n</tool_call>"


def write_tool_call(call: ToolCall) -> str:
    body = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
    return f"<tool_call>\n{body}\n</tool_call>"


def parse_tool_calls(text: str, cut: bool) -> tuple[ToolCall, ...]:
    """A call that cannot be read is returned with its problem, so that it is never taken for a final answer."""
    return tuple(
        ToolCall(problem=CUT_OFF) if cut and not closing else _parse(body) for body, closing in _CALL.findall(text)
    )


def _parse(body: str) -> ToolCall:
    try:
        call = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        return ToolCall(problem=f"The tool call is not valid JSON ({error}). Write {_FORM}")
    match call:
        case {"name": str(name), **rest} if isinstance(arguments := rest.get("arguments", {}), dict):
            return ToolCall(name, arguments)
    return ToolCall(problem=f"A tool call needs a name and an object of arguments. Write {_FORM}")


def without_reasoning(text: str, prompt_text: str) -> str:
    """What a reply says outside its `<think>` block. Some templates open that block in the prompt."""
    thinking = prompt_text.rstrip().endswith("<think>") or text.lstrip().startswith("<think>")
    return text.partition("</think>")[2].lstrip() if thinking else text
