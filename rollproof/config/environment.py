"""The environment, and the judge that it may ask."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rollproof.config.section import RequestFields, Section, Url, VariableName
from rollproof.config.taskset import BRIDGE_ENTRY, with_package


class EnvSettings(Section):
    name: str = ""
    """Shown in run names and MLflow."""
    entry: str = ""
    """The environment's class, as `module:Class`."""
    path: str | None = None
    """The package's folder. In a git submodule, it is installed at the commit that the superproject records."""
    requirement: str | None = None
    """A versioned requirement (`name==1.2`) to install instead of a folder."""
    rev: Annotated[str, Field(min_length=1)] | None = None
    """Install this commit, tag or branch instead of the pin. `worktree` installs the files as they are."""
    depends_on: list[str] = []
    """Folders of other packages to install beside it, each at its own pin."""
    also_install: list[str] = []
    """Exact versions (`name==1.2`) to install beside it: of a dependency that it leaves open, or of another package."""
    python: Annotated[str, Field(pattern=r"^3\.(1[1-9]|[2-9]\d)$"), BeforeValidator(str)] | None = None
    """Its Python, from 3.11 on. By default rollproof's own, unless the package's `requires-python` rules that out."""
    args: dict[str, Any] = {}
    """The environment's own options."""
    load_seconds: PositiveFloat = 600
    """How long it may take to load its data or list its tasks."""
    call_seconds: PositiveFloat = 120
    """How long a tool, reply or score may take before the environment counts as hung and is restarted."""

    @property
    def is_verifiers(self) -> bool:
        return self.entry == BRIDGE_ENTRY

    @model_validator(mode="before")
    @classmethod
    def _finds_taskset(cls, env: Any) -> Any:
        return with_package(env) if isinstance(env, dict) and env.get("entry") == BRIDGE_ENTRY else env

    @model_validator(mode="after")
    def _names_one_package(self) -> Self:
        if (self.path is None) == (self.requirement is None):
            raise ValueError("set exactly one of env.path and env.requirement")
        if not re.fullmatch(r"[\w.]+:\w+", self.entry):
            raise ValueError(f"env.entry={self.entry!r} must name a class as module:Class")
        return self


class JudgeSettings(Section):
    """For an environment that asks an LLM judge. There is no default endpoint."""

    base_url: Url | None = None
    """An OpenAI-compatible API, such as `http://127.0.0.1:8000/v1`."""
    model: str | None = None
    api_key_env: VariableName | None = None
    """The name of the variable that holds its key."""
    concurrency: PositiveInt = 8
    """Requests in flight at once."""
    max_calls: PositiveInt = 2000
    """Requests in a whole run."""
    max_tokens: PositiveInt = 2048
    """For each verdict."""
    retries: NonNegativeInt = 4
    request_seconds: PositiveFloat = 120
    args: RequestFields = {}
    """Further fields for each request, such as `reasoning_effort`."""
