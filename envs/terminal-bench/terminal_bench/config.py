"""`task.toml`, schema 1.0 to 1.4. Unknown keys are ignored."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

NetworkMode = Literal["public", "no-network", "allowlist"]
_MEGABYTES = {"K": 1 / 1024, "M": 1, "G": 1024}


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Phase(Table):
    user: str | None = None
    network_mode: NetworkMode | None = None


class Agent(Phase):
    timeout_sec: PositiveFloat | None = None


class Verifier(Phase):
    timeout_sec: PositiveFloat = 600
    env: dict[str, str] = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: dict[str, Any] | None = None
    collect: list[Any] = []


class Healthcheck(Table):
    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class Sandbox(Table):
    docker_image: str | None = Field(None, pattern=r"^\w\S*$")
    build_timeout_sec: PositiveFloat = 600
    cpus: PositiveFloat = 1
    memory_mb: PositiveInt = 2048
    workdir: str | None = None
    env: dict[str, str] = {}
    network_mode: NetworkMode = "public"
    healthcheck: Healthcheck | None = None
    os: str = "linux"
    gpus: int = 0
    tpu: dict[str, Any] | None = None
    mcp_servers: list[Any] = []
    skills_dir: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_older_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = dict(table)
        if (memory := table.get("memory")) is not None:
            if not (size := re.fullmatch(r"([\d.]+) *([KMG])", str(memory).strip().upper())):
                raise ValueError(f'memory = {memory!r} must look like "2G" or "512M"')
            megabytes = int(float(size[1]) * _MEGABYTES[size[2]])
            if table.setdefault("memory_mb", megabytes) != megabytes:
                raise ValueError("memory and memory_mb disagree")
        if not isinstance(online := table.get("allow_internet", True), bool):
            raise ValueError("allow_internet must be true or false, without quotes")
        return {"network_mode": "public" if online else "no-network"} | table


class Solution(Table):
    env: dict[str, str] = {}


class TaskConfig(Table):
    schema_version: str | None = None
    version: str = "1.0"
    metadata: dict[str, Any] = {}
    agent: Agent = Agent()
    verifier: Verifier = Verifier()
    environment: Sandbox = Sandbox()
    solution: Solution = Solution()
    steps: list[Any] = []

    def network(self, phase: Phase) -> NetworkMode:
        return phase.network_mode or self.environment.network_mode

    def unsupported(self) -> list[str]:
        sandbox, verifier, version = self.environment, self.verifier, self.schema_version or self.version
        needs = {
            f"schema version {version}": not re.fullmatch(r"1(\.[0-4](\.\d+)?)?", version),
            "several steps": self.steps,
            "a network allowlist": "allowlist" in (self.network(self.agent), self.network(verifier)),
            "a separate verifier environment": verifier.environment is not None
            or verifier.environment_mode == "separate",
            "collect hooks": verifier.collect,
            f"{sandbox.os} containers": sandbox.os.lower() != "linux",
            "a GPU": sandbox.gpus,
            "a TPU": sandbox.tpu,
            "MCP servers": sandbox.mcp_servers,
            "skills": sandbox.skills_dir,
        }
        return [what for what, needed in needs.items() if needed]
