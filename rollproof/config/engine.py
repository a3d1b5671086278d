"""The model, and what serves it."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from rollproof.config.section import RequestFields, Section, Url, VariableName
from rollproof.config.train import TrainSettings

ADAPTER_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""What vLLM's --max-lora-rank takes."""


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
    name: Literal["embedded", "vllm", "api"] = "embedded"
    concurrency: PositiveInt = 32
    """Episodes, and model calls, in flight at once."""
    base_url: Url | None = None
    """api: the endpoint, such as `http://127.0.0.1:8000/v1`. vllm: attach to this server instead of starting one."""
    api_key_env: VariableName | None = None
    """The name of the variable that holds that server's key."""
    args: RequestFields = {}
    """api: further fields for each request, such as `reasoning_effort`."""
    native_tools: bool = True
    """api: send tools in the request's `tools`. false declares them in the system prompt, for a server without them."""
    retries: NonNegativeInt = 6
    """api: further tries after a rate limit, a server's error or a broken connection."""
    overwrite_weights: bool = False
    """vllm: let training replace the attached server's weights, for all of its clients."""
    requirement: str | None = None
    """vllm: what to install, such as `vllm==0.35.0`. null takes the version in `pyproject.toml`."""
    python: str | None = None
    """vllm: the interpreter of an existing installation, to use instead of installing one."""
    adapters: bool | None = None
    """vllm: serve LoRA as an adapter, not merged into the weights. null does so unless the server is attached."""
    routed_experts: bool = False
    """vllm: record with each train episode which experts of a mixture each token was routed to."""
    tensor_parallel: PositiveInt = 1
    """vllm: the GPUs that each server splits the model over."""
    replicas: Annotated[int, Field(ge=1, le=64)] = 1
    """vllm: how many servers to start, each on GPUs of its own."""
    replica_urls: list[Url] = []
    """vllm: further servers to attach to, beside `base_url`, with the same model and key."""
    own_gpus: bool = False
    """Put the engine on other GPUs than the trainer's. Otherwise they share them."""
    gpu_memory_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    """vllm: its share of each of its GPUs' memory. null follows the estimate and what is free."""
    gpu_memory_gib: PositiveFloat | None = None
    """Plan for GPUs with this much memory, rather than for this machine's."""
    check_memory: bool = True
    """false skips the estimate of GPU memory, and refuses nothing for its size."""
    gpu_wait_seconds: NonNegativeFloat = 300
    """How long to wait for memory that other programs hold. A wait for another run has no limit."""
    start_seconds: PositiveFloat = 900
    """vllm: how long the server may take to start."""
    request_seconds: PositiveFloat = 600
    """How long a server may take to answer."""

    def adapter_rank(self, train: TrainSettings) -> int | None:
        """The rank that vLLM keeps room for. None if it is sent whole weights."""
        wanted = not self.base_url if self.adapters is None else self.adapters
        if self.name != "vllm" or not (wanted and train.lora_rank):
            return None
        return next((rank for rank in ADAPTER_RANKS if rank >= train.lora_rank), train.lora_rank)

    @model_validator(mode="after")
    def _suits_its_servers(self) -> Self:
        started = [key for key in ("tensor_parallel", "replicas") if getattr(self, key) > 1]
        others = [key for key in ("adapters", "routed_experts", "replica_urls") if getattr(self, key)]
        if self.name != "vllm" and started + others:
            raise ValueError(f"engine.{(started + others)[0]} needs engine=vllm")
        if self.base_url and started:
            raise ValueError(f"engine.{started[0]} is for servers that rollproof starts, not with engine.base_url")
        if self.replica_urls and not self.base_url:
            raise ValueError("engine.replica_urls needs engine.base_url, the first server")
        return self

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        sources = [f"engine.{key}" for key in ("base_url", "python", "requirement") if getattr(self, key)]
        if self.name == "api" and sources != ["engine.base_url"]:
            raise ValueError("engine=api needs engine.base_url, and neither engine.python nor engine.requirement")
        if sources and self.name == "embedded":
            raise ValueError(f"{sources[0]} needs engine=vllm" + (" or engine=api" if self.base_url else ""))
        if self.args and self.name != "api":
            raise ValueError("engine.args needs engine=api")
        if len(sources) > 1:
            raise ValueError(f"set only one of {' and '.join(sources)}")
        if self.api_key_env and not self.base_url:
            raise ValueError("engine.api_key_env needs engine.base_url")
        return self
