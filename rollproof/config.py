"""Every setting, with its type, default and meaning. The files in `conf/` only override these."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from rollproof.episode import Cause

Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class EnvSettings(Section):
    name: str = ""
    """Shown in run names and MLflow."""
    entry: str = ""
    """The environment's class, as `module:Class`."""
    path: str | None = None
    """The package's folder. In a git submodule, it is installed at the commit that the superproject records."""
    requirement: str | None = None
    """A versioned requirement (`name==1.2`) to install instead of a folder."""
    args: dict[str, Any] = {}
    """The environment's own options."""
    load_seconds: PositiveFloat = 600
    """How long it may take to load its data or list its tasks."""
    call_seconds: PositiveFloat = 120
    """How long a tool, reply or score may take before the environment counts as hung and is restarted."""

    @model_validator(mode="after")
    def _names_one_package(self) -> Self:
        if (self.path is None) == (self.requirement is None):
            raise ValueError("set exactly one of env.path and env.requirement")
        if not re.fullmatch(r"[\w.]+:\w+", self.entry):
            raise ValueError(f"env.entry={self.entry!r} must name a class as module:Class")
        return self


class HarnessSettings(Section):
    name: Literal["default", "rlm"] = "default"
    observation_chars: Annotated[int, Field(ge=100)] = 8000
    """Longer tool results and REPL output are clipped in the middle."""
    depth: NonNegativeInt = 1
    """rlm: how deep sub-agents may nest. 0 offers none."""
    compact_at: Annotated[float, Field(gt=0, le=1)] | None = 0.75
    """rlm: summarise the history once it fills this share of the window. null never does."""
    code_seconds: PositiveFloat = 5
    """rlm: time for one block of code, without its waits on tools and sub-agents."""
    code_memory_mb: PositiveInt = 128
    """rlm: memory for one REPL."""


class ModelSettings(Section):
    name: str = ""
    """A hub id or a folder."""
    revision: str | None = None
    """A hub branch, tag or commit. The run records the commit."""
    dtype: Literal["auto", "bfloat16", "float32"] = "auto"
    """For sampling and the forward pass. `auto` is bfloat16 where the hardware computes in it."""
    template_args: dict[str, Any] = {}
    """Variables for the chat template, such as `enable_thinking`."""

    @field_validator("template_args")
    @classmethod
    def _are_the_templates(cls, args: dict[str, Any]) -> dict[str, Any]:
        if taken := args.keys() & {"tokenize", "tools", "add_generation_prompt", "messages", "conversation"}:
            raise ValueError(f"{min(taken)} is set by rollproof")
        return args


class EngineSettings(Section):
    name: Literal["embedded", "vllm"] = "embedded"
    concurrency: PositiveInt = 32
    """Episodes, and model calls, in flight at once."""
    base_url: str | None = None
    """vllm: attach to this server instead of starting one."""
    api_key_env: str | None = None
    """vllm: the name of the variable that holds the attached server's key."""
    overwrite_weights: bool = False
    """vllm: let training replace the attached server's weights, for all of its clients."""
    requirement: str | None = None
    """vllm: what to install, such as `vllm==0.35.0`. null takes the version in `pyproject.toml`."""
    python: str | None = None
    """vllm: the interpreter of an existing installation, to use instead of installing one."""
    gpu_memory_share: Annotated[float, Field(gt=0, lt=1)] = 0.4
    """vllm: its share of the GPU's memory. The trainer needs the rest."""
    start_seconds: PositiveFloat = 900
    """vllm: how long the server may take to start."""
    request_seconds: PositiveFloat = 600
    """vllm: how long it may take to answer."""

    @field_validator("base_url")
    @classmethod
    def _is_plain_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("must look like http://127.0.0.1:8000")
            if "@" in parts.netloc or parts.query:
                raise ValueError("is stored with the run, so it may hold no credentials. Use engine.api_key_env")
        return url

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = [f"engine.{key}" for key in ("base_url", "python", "requirement") if getattr(self, key)]
        if sources and self.name != "vllm":
            raise ValueError(f"{sources[0]} needs engine=vllm")
        if len(sources) > 1:
            raise ValueError(f"set only one of {' and '.join(sources)}")
        if self.api_key_env and not self.base_url:
            raise ValueError("engine.api_key_env needs engine.base_url")
        return self


class HardwareSettings(Section):
    name: str = "cpu"
    device: Literal["cpu", "cuda"] = "cpu"
    """Where the trainer and the embedded engine run."""


class RunSettings(Section):
    dir: str | None = None
    """A new or empty folder for the run. null makes one under `ROLLPROOF_HOME/runs`."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Chooses the tasks and seeds the sampling."""
    experiment: Annotated[str, Field(min_length=1)] = "rollproof"
    """The MLflow experiment."""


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


class WarmupSettings(Section):
    steps: NonNegativeInt = 0
    """Supervised steps on the environment's reference solutions, before the first eval."""
    tasks_per_step: PositiveInt = 4
    lr: PositiveFloat = 1e-4


class TrainSettings(Section):
    steps: NonNegativeInt = 5
    """0 samples one batch and checks it, without an update."""
    lr: NonNegativeFloat = 1e-5
    tasks_per_step: PositiveInt = 4
    group_size: Annotated[int, Field(ge=2)] = 8
    """Episodes for each task. Each is compared with the others' mean, so it takes at least two."""
    clip: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """A token stops pulling once its importance ratio is this far from 1."""
    max_grad_norm: PositiveFloat = 1.0
    micro_batch_tokens: PositiveInt = 4096
    """Distinct tokens in one forward pass. A longer sequence gets a pass of its own, and is never cut."""
    lora_rank: PositiveInt | None = None
    """Train a LoRA adapter of this rank on every linear layer. null fine-tunes the layers themselves."""
    embeddings: bool = False
    """Without LoRA, also train the embeddings and the output head."""
    activation_checkpointing: bool = False
    """Recompute activations in the backward pass, to save memory."""
    truncation_penalty: Annotated[float, Field(le=1)] | None = None
    """In [0, 1], scales a truncated episode's positive reward. Below 0, replaces the reward. null leaves it."""
    penalised_causes: list[Cause] = ["generation", "context"]
    """The causes that the penalty covers. A lost game often ends by `turns`, so that is left out."""

    @model_validator(mode="after")
    def _trains_one_way(self) -> Self:
        if self.embeddings and self.lora_rank:
            raise ValueError("train.embeddings=true needs train.lora_rank=null")
        return self


class EvalSettings(Section):
    tasks: PositiveInt = 32
    attempts: PositiveInt = 1
    """Episodes for each task."""
    temperature: NonNegativeFloat | None = None
    """0 is greedy. null takes `sampling.temperature`."""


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


class Settings(Section):
    env: EnvSettings
    harness: HarnessSettings = HarnessSettings()
    model: ModelSettings = ModelSettings()
    engine: EngineSettings = EngineSettings()
    hardware: HardwareSettings = HardwareSettings()
    run: RunSettings = RunSettings()
    sampling: SamplingSettings = SamplingSettings()
    limits: LimitSettings = LimitSettings()
    warmup: WarmupSettings = WarmupSettings()
    train: TrainSettings = TrainSettings()
    eval: EvalSettings = EvalSettings()
    checks: CheckSettings = CheckSettings()
    audit: AuditSettings = AuditSettings()
    dry_run: bool = False
    """Print the resolved config and the plan, and start nothing."""

    @property
    def changes_weights(self) -> bool:
        return self.warmup.steps + self.train.steps > 0

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.sampling.max_tokens >= self.limits.context_tokens:
            raise ValueError(
                f"sampling.max_tokens={self.sampling.max_tokens} leaves no room for a prompt in "
                f"limits.context_tokens={self.limits.context_tokens}. Lower the first or raise the second"
            )
        if self.engine.base_url and self.changes_weights and not self.engine.overwrite_weights:
            raise ValueError(
                "training replaces the weights of the server at engine.base_url, for all of its clients. Allow that "
                "with engine.overwrite_weights=true, or set train.steps=0 warmup.steps=0"
            )
        return self
