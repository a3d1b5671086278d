"""What `env.args` takes."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, StringConstraints

from envkit import Options

_ONE_OR_MANY = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Texts = Annotated[list[str], _ONE_OR_MANY]
VariableNames = Annotated[list[Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]], _ONE_OR_MANY]


class TerminalBenchOptions(Options):
    tasks_dir: Path | None = None
    """A folder of Harbor tasks, or one task. Without it, the tasks in this package."""
    names: Texts = Field(default=[])
    """Only the tasks whose folder has one of these names. `*` and `?` are wildcards."""
    exclude: Texts = Field(default=[])
    categories: Texts = Field(default=[])
    difficulties: Texts = Field(default=[])
    eval_share: Annotated[float, Field(gt=0, le=1)] = 0.3
    """Of the tasks without the canary, by the hash of their name. 1 leaves no train split."""
    runtime: Literal["auto", "podman", "docker"] = "auto"
    """`auto` takes Podman if it answers, and else Docker."""
    images: list[tuple[str, str]] = Field(default=[])
    """Pairs of an image that tasks name and the one to use instead."""
    build: bool = False
    """Build a task's Dockerfile even if it names a `docker_image`."""
    containers: PositiveInt | None = None
    """Episodes that are open at once. Without it, as many as fit the machine."""
    processes: Annotated[int, Field(ge=32)] = 1024
    """Processes and threads in a container."""
    enforce_limits: bool = True
    """False runs without limits on CPU, memory and processes, for a runtime that cannot apply them."""
    command_seconds: PositiveFloat = 120
    """How long a command may run if the agent does not say."""
    variables: VariableNames = Field(default=[])
    """Variables of this machine to set in every build and container."""
    secrets: VariableNames = Field(default=[])
    """Variables that a task gets only where its `task.toml` asks for `${NAME}`. They are redacted."""
    unisolated: Texts = Field(default=[])
    """Tasks whose tests run beside what the agent left running, which can then forge the reward."""
