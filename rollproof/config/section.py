"""What the sections share."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
)


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must look like http://127.0.0.1:8000")
    if "@" in parts.netloc or parts.query:
        raise ValueError("is stored with the run, so it may hold no credentials. Use api_key_env")
    return url


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("must be the name of the variable that holds the key, not the key")
    return name


def _request_fields(args: dict[str, Any]) -> dict[str, Any]:
    ours = {"model", "messages", "tools", "stream", "n", "max_tokens", "max_completion_tokens", "temperature", "stop"}
    if taken := args.keys() & ours:
        raise ValueError(f"{min(taken)} is set by rollproof")
    if unwanted := [name for name in args if re.search("logprobs|token_ids$|routed_experts|api_?key", name)]:
        raise ValueError(f"{unwanted[0]} is not sent: an eval asks for text only, and this setting is stored")
    return args


Share = Annotated[float, Field(ge=0, le=1)]
Url = Annotated[str, AfterValidator(_plain_url)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
RequestFields = Annotated[dict[str, Any], AfterValidator(_request_fields)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)
