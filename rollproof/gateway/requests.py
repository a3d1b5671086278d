"""What a client may ask. Its sampling fields are not read: the run's own settings hold."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StrictInt, field_validator


class Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] = ""


class SentCall(BaseModel):
    function: Function


class SentMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str = ""
    reasoning_content: str | None = None
    tool_calls: list[SentCall] | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _is_text(cls, content: object) -> object:
        if not isinstance(content, list):
            return "" if content is None else content
        for part in content:
            if not (isinstance(part, dict) and isinstance(part.get("text"), str)):
                kind = part.get("type") if isinstance(part, dict) else type(part).__name__
                raise ValueError(f"holds a part of type {kind}, and rollproof records only text: no images or audio")
        return "\n".join(part["text"] for part in content)


class Schema(BaseModel):
    name: str
    description: str | None = ""
    parameters: dict[str, Any] = Field(default_factory=lambda: {"type": "object", "properties": {}})


class Tool(BaseModel):
    type: Literal["function"]
    function: Schema


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    model: str = ""
    messages: Annotated[list[SentMessage], Field(min_length=1)]
    tools: list[Tool] | None = None
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    tool_choice: object = None
    """Only "none" is honoured. To force a call would constrain sampling."""

    @property
    def schemas(self) -> list[dict[str, Any]]:
        return [
            tool.function.model_dump() | {"description": tool.function.description or ""} for tool in self.tools or ()
        ]


class TokenRequest(BaseModel):
    token_ids: Annotated[list[Annotated[StrictInt, Field(ge=0)]], Field(min_length=1)]
    stream: Literal[False] | None = False
    features: None = None
    """Images."""
