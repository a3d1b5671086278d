"""What can be said of a run before it starts. This imports neither torch nor MLflow."""

import asyncio
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rollproof import pins
from rollproof.checks.catalogue import load_checks
from rollproof.config import Settings
from rollproof.envhost.client import Environment
from rollproof.errors import ConfigError


def title(settings: Settings, flow: str) -> str:
    if flow == "audit":
        return f"audit env={settings.env.name} harness={settings.harness.name}"
    return (
        f"env={settings.env.name} harness={settings.harness.name} model={settings.model.name} "
        f"engine={settings.engine.name} hardware={settings.hardware.name}"
    )


def check_run_folder(settings: Settings) -> None:
    if settings.run.dir:
        folder = Path(settings.run.dir).expanduser()
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ConfigError(f"run.dir={folder} is in use. Name a new or empty folder.")


def preflight(settings: Settings, flow: str) -> None:
    """Raise `ConfigError` for what the settings' types cannot show. A dry run installs nothing."""
    check_run_folder(settings)
    pin = pins.resolve(settings.env)
    load_checks(settings.checks)
    name = settings.model.name
    if not (re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) or (name and Path(name).expanduser().is_dir())):
        raise ConfigError(f"model.name={name} is neither a folder nor a hub id such as owner/name.")
    if flow == "smoke" and settings.engine.name == "vllm":
        from rollproof.engine.vllm import check

        check(settings)
    if installation := pins.installed(pin) if settings.dry_run else pins.install(pin):
        with tempfile.NamedTemporaryFile() as log:
            asyncio.run(Environment(settings.env, installation.python, Path(log.name)).check_options())


def plan(settings: Settings, flow: str) -> list[str]:
    pin = pins.resolve(settings.env)
    facts = ", ".join(f"{key} {value}" for key, value in pin.describe().items())
    state = "installed" if pins.installed(pin) else "not installed yet, so env.args' values are not checked"
    return [
        f"install {settings.env.name} ({facts}): {state}",
        f"audit it on {settings.audit.tasks} tasks of each split",
        *(_model_stages(settings) if flow == "smoke" else []),
        "verdict" + "".join(f"; {name} is waived" for name in settings.checks.waive),
    ]


def _model_stages(settings: Settings) -> Iterator[str]:
    engine, train, warmup = settings.engine, settings.train, settings.warmup
    start = f"attach to {engine.base_url}" if engine.base_url else f"start the {engine.name} engine"
    method = f"LoRA rank {train.lora_rank}" if train.lora_rank else "full fine-tuning"
    batch = f"{train.tasks_per_step} tasks x {train.group_size} episodes"
    evaluate = f"{settings.eval.tasks} tasks x {settings.eval.attempts} attempts"
    yield f"{start}, and load the trainer on {settings.hardware.device} ({method})"
    if warmup.steps:
        yield f"warm up: {warmup.steps} steps on {warmup.tasks_per_step} reference solutions each"
    if settings.changes_weights:
        yield "probe the weight sync with a changed copy, and restore"
    yield f"eval before: {evaluate}"
    yield (
        f"{train.steps} steps of {batch}: rollouts, update, sync"
        if train.steps
        else f"rollouts of {batch}, with no update"
    )
    yield "probe the last weights"
    yield f"eval after: {evaluate}"
