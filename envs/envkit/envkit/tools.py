"""Tools are typed methods of a session. Their schema comes from the signature and the docstring."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

Method = TypeVar("Method", bound=Callable[..., Any])


class ToolError(Exception):
    """The agent's mistake: it reads the message and plays on. Any other exception makes the episode an error."""


def tool(method: Method) -> Method:
    """Offer a method, sync or async, to the agent. It returns text or another JSON value."""
    method.__dict__["is_tool"] = True
    return method


class Tool:
    def __init__(self, name: str, method: Callable[..., Any]) -> None:
        hints = get_type_hints(method, include_extras=True)
        _self, *parameters = inspect.signature(method).parameters.values()
        # Aliases let a parameter have a name that pydantic reserves, such as `json` or `schema`.
        self._names = {f"argument_{index}": parameter.name for index, parameter in enumerate(parameters)}
        fields: dict[str, Any] = {
            field: (hints.get(parameter.name, Any), ... if parameter.default is parameter.empty else parameter.default)
            for field, parameter in zip(self._names, parameters, strict=True)
        }
        config = ConfigDict(extra="forbid", alias_generator=self._names.__getitem__)
        self._arguments: type[BaseModel] = create_model(name, __config__=config, **fields)
        schema = self._arguments.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        del schema["additionalProperties"]
        self.spec = {"name": name, "description": inspect.getdoc(method) or "", "parameters": schema}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return {self._names[field]: value for field, value in self._arguments.model_validate(arguments)}
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors())
            raise ToolError(f"Bad arguments for {self.spec['name']}. {'; '.join(problems)}") from None


@functools.cache
def tools_of(session_type: type) -> dict[str, Tool]:
    """A session class's tools, in the order they are written."""
    members = {name: member for base in reversed(session_type.__mro__) for name, member in vars(base).items()}
    return {name: Tool(name, member) for name, member in members.items() if getattr(member, "is_tool", False)}
