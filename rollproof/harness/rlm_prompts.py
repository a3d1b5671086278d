"""What the rlm harness says to the model. Short, since a CPU smoke pays for every token."""

from typing import Any

PYTHON_TOOL = {
    "name": "python",
    "description": "Run code in a Python REPL that keeps its variables.",
    "parameters": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
}
SUMMARISE = "The conversation is nearly full. Summarise what you have done and learned, and what is left to do."
_SUB_AGENTS = "rlm(prompt: str)  # A sub-agent's answer.\nrlm_batch(prompts: list)  # Several at once."
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "array": "list", "object": "dict"}


def system_prompt(instructions: str, tools: list[dict[str, Any]], sub_agents: bool, fenced: bool) -> str:
    how = "Write a ```python block to run code" if fenced else "Use the python tool to run code"
    functions = [_signature(tool) for tool in tools] + ([_SUB_AGENTS] if sub_agents else [])
    lines = [
        instructions,
        f"{how} in a REPL, where `task` holds the task's text. A reply without code is your answer.",
        *(["Functions:", *functions] if functions else []),
    ]
    return "\n".join(filter(None, lines))


def after_summary(task: str, summary: str) -> str:
    return f"{task}\n\nYour summary of the work so far (the REPL still has its variables):\n{summary}"


def _signature(tool: dict[str, Any]) -> str:
    parameters = ", ".join(
        f"{name}: {_annotation(schema)}" + (f" = {schema['default']!r}" if "default" in schema else "")
        for name, schema in tool["parameters"]["properties"].items()
    )
    return f"{tool['name']}({parameters})  # {' '.join(tool['description'].split())}"


def _annotation(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        return " | ".join(map(repr, schema["enum"]))
    if "anyOf" in schema:
        return " | ".join(map(_annotation, schema["anyOf"]))
    if schema.get("items"):
        return f"list[{_annotation(schema['items'])}]"
    return (_TYPES | {"null": "None"}).get(schema.get("type", ""), "object")
