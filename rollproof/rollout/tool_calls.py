"""The `<tool_call>` JSON format, as Qwen's and Hermes's templates write it."""

import json
import re
import textwrap
from typing import Any

from pydantic_core import from_json

from rollproof.episode import ToolCall

CUT_OFF = "The reply was cut off before this call was complete, so it was not run."
TOOL_CALL = re.compile(r"<tool_call>(.*?)(</tool_call>|\Z)", re.DOTALL)
CODE_BLOCK = re.compile(
    r"```(?:python3?|py)[ \t]*\r?\n(.*?)(```[ \t\r]*$|\Z)", re.DOTALL | re.MULTILINE | re.IGNORECASE
)
_FORM = '{"name": "tool_name", "arguments": {"argument": "value"}}'


def declare_tools(tools: list[dict[str, Any]]) -> str:
    """For the system prompt of a model whose template does not declare them."""
    listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    return f"Tools:\n{listed}\nTo use a tool, write:\n<tool_call>\n{_FORM}\n</tool_call>"


def write_tool_call(call: ToolCall) -> str:
    body = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
    body = body.replace("</tool_call>", r"<\/tool_call>")  # the same JSON, but it cannot end the call early
    return f"<tool_call>\n{body}\n</tool_call>"


def parse_tool_calls(text: str, cut: bool) -> tuple[ToolCall, ...]:
    """A call that cannot be read is returned with its problem, so that it is never taken for a final answer."""
    return tuple(
        ToolCall(problem=CUT_OFF) if cut and not closing else _parse(body) for body, closing in TOOL_CALL.findall(text)
    )


def parse_code_blocks(text: str, cut: bool) -> tuple[ToolCall, ...]:
    """Under rlm, a model whose template has no tool calls writes fenced Python instead."""
    blocks = CODE_BLOCK.findall(text)
    if not blocks and "<tool_call>" in text:
        return (ToolCall(problem="Write code in a ```python block, not as a tool call."),)
    return tuple(
        ToolCall(problem=CUT_OFF) if cut and not closing else ToolCall("python", {"code": textwrap.dedent(code)})
        for code, closing in blocks
    )


def _read_json(text: str) -> Any:
    value = from_json(text, allow_inf_nan=False)
    json.dumps(value, allow_nan=False)  # 1e999 is read as infinity all the same, which no JSON reader takes back
    return value


def _parse(body: str) -> ToolCall:
    try:
        call = _read_json(body)
    except ValueError as error:
        return ToolCall(problem=f"The tool call is not valid JSON ({error}). Write {_FORM}")
    match call:
        case {"name": str(name), **rest} if isinstance(arguments := rest.get("arguments", {}), dict):
            return ToolCall(name, arguments)
    return ToolCall(problem=f"A tool call needs a name and an object of arguments. Write {_FORM}")


def parse_arguments(name: str, text: str) -> ToolCall:
    """For a call whose name a server has already taken out."""
    try:
        arguments = _read_json(text)
    except ValueError as error:
        return ToolCall(problem=f"The arguments of {name} are not valid JSON ({error}).")
    return (
        ToolCall(name, arguments) if isinstance(arguments, dict) else ToolCall(problem="Arguments must be an object.")
    )


def tool_response(text: str) -> str:
    """For a user message, where there is no tool role."""
    return f"<tool_response>\n{text}\n</tool_response>"


def without_reasoning(text: str, opened: bool) -> str:
    """What a reply says outside its `<think>` block. Some templates have `opened` that block in the prompt."""
    thinking = opened or text.lstrip().startswith("<think>")
    return text.partition("</think>")[2].lstrip() if thinking else text
