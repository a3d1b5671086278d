"""What can be said of a run before it starts. This imports neither torch nor MLflow."""

import asyncio
import tempfile
from pathlib import Path

from rollproof import pins
from rollproof.config import Settings
from rollproof.envhost.client import Environment
from rollproof.errors import ConfigError


def title(settings: Settings) -> str:
    return (
        f"env={settings.env.name} harness={settings.harness.name} model={settings.model.name} "
        f"engine={settings.engine.name} hardware={settings.hardware.name}"
    )


def check_run_folder(settings: Settings) -> None:
    if settings.run.dir:
        folder = Path(settings.run.dir).expanduser()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ConfigError(f"run.dir={folder} is in use. Name a new or empty folder.")


def preflight(settings: Settings) -> None:
    """Raise `ConfigError` for what the settings' types cannot show. A dry run installs nothing."""
    check_run_folder(settings)
    pin = pins.resolve(settings.env)
    if settings.engine.name == "vllm":
        from rollproof.engine.vllm import check

        check(settings)
    if installation := pins.installed(pin) if settings.dry_run else pins.install(pin):
        with tempfile.NamedTemporaryFile() as log:
            asyncio.run(Environment(settings.env, installation.python, Path(log.name)).check_options())


def plan(settings: Settings) -> list[str]:
    pin, train, warmup = pins.resolve(settings.env), settings.train, settings.warmup
    facts = ", ".join(f"{key} {value}" for key, value in pin.describe().items())
    state = "installed" if pins.installed(pin) else "not installed yet, so env.args' values are not checked"
    engine = (
        f"attach to {settings.engine.base_url}"
        if settings.engine.base_url
        else f"start the {settings.engine.name} engine"
    )
    batch = f"{train.tasks_per_step} tasks x {train.group_size} episodes"
    method = f"LoRA rank {train.lora_rank}" if train.lora_rank else "full fine-tuning"
    evaluate = f"{settings.eval.tasks} tasks x {settings.eval.attempts} attempts"
    return [
        f"install {settings.env.name} ({facts}): {state}",
        f"{engine}, and load the trainer on {settings.hardware.device} ({method})",
        *(
            [f"warm up: {warmup.steps} steps on {warmup.tasks_per_step} reference solutions each"]
            if warmup.steps
            else []
        ),
        f"eval before: {evaluate}",
        *(
            [f"{train.steps} steps of {batch}: rollouts, update, sync", "probe the last weights' logprobs"]
            if train.steps
            else [f"rollouts of {batch}, with no update"]
        ),
        f"eval after: {evaluate}",
        "verdict",
    ]
