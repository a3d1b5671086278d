"""An environment offers tasks, and starts one session for each episode."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from envkit.errors import OptionsError
from envkit.holdout import Holdout
from envkit.judge import Judge, unconnected
from envkit.tasks import Split, Task


class Options(BaseModel):
    """Subclass this to declare what `env.args` takes."""

    model_config = ConfigDict(extra="forbid", frozen=True)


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
    seconds: float | None = None
    """This task's own time limit for the agent. The lower of it and `limits.seconds` applies."""
    judge: Judge = Judge(unconnected)
    """An LLM judge, if `Environment.uses_judge` says so. It is there once `Environment.start` has returned."""

    def respond(self, reply: str) -> str | Awaitable[str | None] | None:
        """Take a reply that calls no tool. Return the user's next message, or None to end the episode."""
        return None

    @abstractmethod
    def score(self) -> Score | Awaitable[Score]:
        """Score this session's own state, also after a budget ran out. A tool may then still be running."""

    def solution(self) -> Sequence[ToolCall | Reply] | None:
        """Steps that earn full reward from the start of the episode, if they are known."""
        return None

    def close(self) -> Awaitable[None] | None:
        """Free what the session holds. Called once, however the episode ended. An error here is only logged."""
        return None


OptionsT = TypeVar("OptionsT", bound=Options)


class Environment(ABC, Generic[OptionsT]):
    """Subclass as `Environment[YourOptions]`. One instance serves all concurrent episodes."""

    reward_range: tuple[float, float] = (0.0, 1.0)
    """The lowest and the highest reward. The highest is full reward: what a reference solution earns."""
    stochastic: bool = False
    """Set this if the same actions on the same task may give other observations or another reward."""
    eval_share: float = 0.1
    """The share of the questions in `all_tasks` that is held out for eval."""
    call_seconds: float | None = None
    """Set this if starting, a tool or scoring may rightly take longer than `env.call_seconds`. The higher applies."""

    def __init__(self, options: OptionsT) -> None:
        self.options = options

    @classmethod
    def secrets(cls, options: OptionsT) -> Sequence[str]:
        """The variables that it needs. They are checked before the run, passed on, and redacted from all it says."""
        return ()

    @classmethod
    def optional_secrets(cls, options: OptionsT) -> Sequence[str]:
        """Like `secrets`, but the run also starts without them."""
        return ()

    @classmethod
    def variables(cls, options: OptionsT) -> Sequence[str]:
        """Variables that are no secret, such as `DOCKER_HOST`. They are passed on if they are set."""
        return ()

    @classmethod
    def uses_judge(cls, options: OptionsT) -> bool:
        """Whether its sessions ask `self.judge`. The run then needs `judge.base_url` and `judge.model`."""
        return False

    def all_tasks(self) -> Iterable[Task]:
        """Write this or `tasks`. A task's `split` is honoured; without one, its `question` or `prompt` is hashed."""
        raise OptionsError(f"{type(self).__name__} must define all_tasks() or tasks().")

    def tasks(self, split: Split, count: int, seed: int) -> Sequence[Task]:
        """Up to `count` distinct tasks: the same for the same seed, and never one that the other split can hold."""
        return self.__holdout.draw(split, count, seed)

    @functools.cached_property
    def __holdout(self) -> Holdout:
        return Holdout(self.all_tasks(), self.eval_share)

    @abstractmethod
    def start(self, task: Task) -> Session | Awaitable[Session]: ...

    def provenance(self) -> dict[str, str]:
        """Facts to record with the run, such as the hash of the data that was read."""
        return {"data_sha256": self.__holdout.sha256} if type(self).tasks is Environment.tasks else {}

    def skipped(self) -> dict[str, str]:
        """The tasks that it found but cannot run, by name, each with the reason. The run prints and records them."""
        return {}
