"""An environment offers tasks, and starts one session for each episode."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from envkit.tasks import Split, Task


class Options(BaseModel):
    """Subclass this to declare what `env.args` takes."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class OptionsError(ValueError):
    """The options cannot work (a missing file, no such task). The run stops as badly configured, with this message."""


@dataclass(frozen=True)
class Score:
    reward: float
    metrics: dict[str, float] = field(default_factory=dict)
    """Named components and counts. Each is averaged over the episodes that report it."""


@dataclass(frozen=True)
class ToolCall:
    """A step of a reference solution."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """A step of a reference solution: text for the user."""

    text: str


class Session(ABC):
    """One episode's state. Methods marked `@tool` are the agent's tools. Any method may be async."""

    prompt: str
    """The first user message."""
    instructions: str = ""
    """Rules that hold for every task. They open the system prompt."""
    done: bool = False
    """Set this in a tool to end the episode."""

    def respond(self, reply: str) -> str | None:
        """Take a reply that calls no tool. Return the user's next message, or None to end the episode."""
        return None

    @abstractmethod
    def score(self) -> Score:
        """Score this session's own state. It is also called when a budget cut the episode short."""

    def solution(self) -> Sequence[ToolCall | Reply] | None:
        """Steps that earn full reward from the start of the episode, if they are known."""
        return None


OptionsT = TypeVar("OptionsT", bound=Options)


class Environment(ABC, Generic[OptionsT]):
    """Subclass as `Environment[YourOptions]`. One instance serves all concurrent episodes."""

    reward_range: tuple[float, float] = (0.0, 1.0)
    """The lowest and the highest reward. The highest is full reward: what a reference solution earns."""
    stochastic: bool = False
    """Set this if the same actions on the same task may give other observations or another reward."""

    def __init__(self, options: OptionsT) -> None:
        self.options = options

    @abstractmethod
    def tasks(self, split: Split, count: int, seed: int) -> Sequence[Task]:
        """Up to `count` distinct tasks: the same for the same seed, and never one that the other split can hold."""

    @abstractmethod
    def start(self, task: Task) -> Session: ...

    def provenance(self) -> dict[str, str]:
        """Facts to record with the run, such as the hash of the data that was read."""
        return {}
