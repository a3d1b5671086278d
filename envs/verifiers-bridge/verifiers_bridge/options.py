"""What `env.args` takes."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from envkit import Options

VENDOR_HOSTS = ("pinference.ai", "primeintellect.ai", "openai.com", "anthropic.com")


class SolutionCall(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    arguments: dict[str, Any] = {}


class VerifiersOptions(Options):
    taskset: Annotated[str, Field(min_length=1)]
    """The package's id, as verifiers' own runner takes it."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The `[env.taskset]` table, or the arguments of `load_environment`."""
    harness: str | dict[str, Any] | None = None
    """An id or a whole table. null takes the package's own, or else the plain chat loop."""
    runtime: str | dict[str, Any] | None = None
    """A type or a whole table. null takes the package's own, or else a subprocess."""
    config: dict[str, Any] = Field(default_factory=dict)
    """The rest of the `[env]` table."""
    eval_taskset: str | None = None
    eval_options: dict[str, Any] | None = None
    """Replaces `options` in eval."""
    eval_share: Annotated[float, Field(ge=0, le=1)] = 0.1
    """Held out by hash, unless eval has tasks of its own."""
    endless_tasks: PositiveInt = 1000
    """How many tasks are read from an infinite taskset."""
    solution: list[str | SolutionCall] = Field(default_factory=list)
    """Replies and calls that earn full reward. `{field}` stands for that field of the task."""
    reward_range: tuple[float, float] | None = None
    """null follows the rewards' weights."""
    stochastic: bool = False
    lenient_rewards: bool = False
    """Score a reward function that raises as 0, as `load_environment`'s releases do, and not as an error."""
    trust_model_code: bool = False
    """Let a harness or a reward run what the model writes on this machine, outside any container."""
    refused_hosts: tuple[str, ...] = VENDOR_HOSTS
    secrets: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
