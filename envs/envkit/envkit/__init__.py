"""What an environment author imports. An environment knows nothing of models, tokens or harnesses."""

from envkit.environment import Environment, Options, OptionsError, Reply, Score, Session, ToolCall
from envkit.tasks import Split, Task, split_of
from envkit.tools import ToolError, tool

__all__ = [
    "Environment",
    "Options",
    "OptionsError",
    "Reply",
    "Score",
    "Session",
    "Split",
    "Task",
    "ToolCall",
    "ToolError",
    "split_of",
    "tool",
]
