"""What an environment author imports. An environment knows nothing of models, tokens or harnesses."""

from envkit.environment import Environment, Options, Reply, Score, Session, ToolCall
from envkit.errors import OptionsError
from envkit.judge import Judge, JudgeError
from envkit.rows import Row, read_rows
from envkit.tasks import Split, Task, split_of
from envkit.tools import ToolError, tool

__all__ = [
    "Environment",
    "Judge",
    "JudgeError",
    "Options",
    "OptionsError",
    "Reply",
    "Row",
    "Score",
    "Session",
    "Split",
    "Task",
    "ToolCall",
    "ToolError",
    "read_rows",
    "split_of",
    "tool",
]
