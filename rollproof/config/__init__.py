"""Every setting, with its type, default and meaning. The files in `conf/` only override these."""

from typing import Literal, Self

from pydantic import model_validator

from rollproof.config.checks import AuditSettings, CheckSettings
from rollproof.config.engine import EngineSettings, ModelSettings
from rollproof.config.environment import EnvSettings, JudgeSettings
from rollproof.config.rollout import HarnessSettings, LimitSettings, SamplingSettings
from rollproof.config.run import EvalSettings, RunSettings
from rollproof.config.section import Section
from rollproof.config.train import HardwareSettings, TrainSettings, WarmupSettings

__all__ = [
    "AuditSettings",
    "CheckSettings",
    "EngineSettings",
    "EnvSettings",
    "EvalSettings",
    "HardwareSettings",
    "HarnessSettings",
    "JudgeSettings",
    "LimitSettings",
    "ModelSettings",
    "RunSettings",
    "SamplingSettings",
    "Settings",
    "TrainSettings",
    "WarmupSettings",
]


class Settings(Section):
    flow: Literal["smoke", "evaluate", "audit", "replay"] = "smoke"
    """Set by the command."""
    env: EnvSettings
    judge: JudgeSettings = JudgeSettings()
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

    @property
    def eval_sampling(self) -> SamplingSettings:
        temperature = self.eval.temperature
        return self.sampling if temperature is None else self.sampling.model_copy(update={"temperature": temperature})

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.flow == "smoke" and self.engine.name == "api":
            raise ValueError("engine=api gives text only, which cannot be trained on. Score it with flows.evaluate")
        if self.flow == "evaluate" and self.changes_weights:
            raise ValueError("flows.evaluate trains nothing, so leave out train.steps and warmup.steps")
        if self.run.resume and self.flow not in ("smoke", "evaluate"):
            raise ValueError("run.resume=true is for flows.smoke and flows.evaluate")
        if self.train.attention == "flex" and self.hardware.device == "cpu":
            raise ValueError("train.attention=flex has no backward pass on the CPU. Use train.attention=segments")
        if self.run.source and self.flow != "replay":
            raise ValueError("from=RUN is for flows.replay")
        if self.run.resume and not self.run.dir:
            raise ValueError("run.resume=true needs run.dir, the folder of the run to go on with")
        if self.sampling.max_tokens >= self.limits.context_tokens:
            raise ValueError(
                f"sampling.max_tokens={self.sampling.max_tokens} leaves no room for a prompt in "
                f"limits.context_tokens={self.limits.context_tokens}. Lower the first or raise the second"
            )
        attached = self.engine.name == "vllm" and self.engine.base_url
        overwrites = self.changes_weights and not self.engine.adapter_rank(self.train)
        if attached and overwrites and not self.engine.overwrite_weights:
            raise ValueError(
                "training replaces the weights of the server at engine.base_url, for all of its clients. Allow that "
                "with engine.overwrite_weights=true, or set train.steps=0 warmup.steps=0"
            )
        return self
