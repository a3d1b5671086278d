"""The thresholds of the checks and the audit."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
)

from rollproof.config.section import Section, Share
from rollproof.episode import Cause


class CheckSettings(Section):
    logprob_gap: PositiveFloat | None = None
    """The largest mean gap between engine and trainer logprobs. null follows the engine and dtype: 0.08 in bfloat16."""
    packing_gap: PositiveFloat | None = None
    """The largest mean gap between packed and solo logprobs. null follows the dtype."""
    surprise: PositiveFloat = 5
    """By how many standard errors sampled tokens may be likelier, or less likely, than fair draws."""
    moved_share: Share = 0.9
    """The least share of the master weights with a gradient that a step must change."""
    error_share: Share = 0.05
    """The largest share of a step's or an eval's episodes that may end in an error."""
    truncation_share: Share = 0.25
    """The largest share of the model's episodes that may be truncated by one of `truncation_causes`."""
    truncation_causes: list[Cause] = ["generation", "context"]
    waive: dict[str, Annotated[str, Field(pattern=r"\S")]] = {}
    """Checks to leave out, by name, each with the reason that the summary is to show."""
    extra: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = {}
    """Your own checks, by name, each as `file.py:function` or `module:function`."""


class AuditSettings(Section):
    tasks: PositiveInt = 8
    """How many tasks of each split the audit's agents play."""
    draw: PositiveInt = 256
    """How many tasks of each split are drawn, beside the run's own, to look for one that is in both."""
    harnesses: list[Literal["default", "rlm"]] = ["default", "rlm"]
    """The harnesses that the environment must work under. The run's own is always among them."""
    echo_share: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """On this share of the tasks, repeating text may earn full reward: an answer can be in its prompt by chance."""
