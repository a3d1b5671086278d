"""How an episode is played, and within which budgets."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from rollproof.config.section import Section


class HarnessSettings(Section):
    name: Literal["default", "rlm"] = "default"
    observation_chars: Annotated[int, Field(ge=100)] = 8000
    """Longer tool results and REPL output are clipped in the middle."""
    repl: Literal["monty", "cpython"] = "monty"
    """rlm: Monty's subset of Python, or all of CPython under bubblewrap."""
    depth: NonNegativeInt = 1
    """rlm: how deep sub-agents may nest. 0 offers none."""
    compact_at: Annotated[float, Field(gt=0, le=1)] | None = 0.75
    """rlm: summarise the history once it fills this share of the window. null never does."""
    code_seconds: PositiveFloat = 5
    """rlm: time for one block of code, without its waits on tools and sub-agents."""
    code_memory_mb: PositiveInt = 128
    """rlm: memory for one REPL."""
    inline_reasoning: bool = False
    """env=verifiers: leave a reply's `<think>` block in its text, instead of sending it as `reasoning_content`."""


class SamplingSettings(Section):
    max_tokens: PositiveInt = 512
    """For each model call."""
    temperature: PositiveFloat = 0.8
    """Not 1 by default, since 1 hides every fault in how an engine applies it to logprobs."""
    stop: list[Annotated[str, Field(min_length=1)]] = []
    """Strings that end a reply. They stay part of it."""


class LimitSettings(Section):
    turns: PositiveInt = 20
    """Model calls in an episode, sub-agents' and summaries included."""
    tool_calls: NonNegativeInt = 50
    """Calls of the environment's tools in an episode."""
    context_tokens: PositiveInt = 8192
    """The window: prompt and reply together."""
    seconds: PositiveFloat = 600
    """For an episode, without its waits in a queue."""
