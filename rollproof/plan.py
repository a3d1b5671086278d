"""What can be said of a run before it starts. This imports neither torch nor MLflow."""

import asyncio
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rollproof import harness, pins
from rollproof.checks.catalogue import load_checks
from rollproof.config import Settings
from rollproof.envhost.client import Environment
from rollproof.errors import ConfigError
from rollproof.gpu.needs import check_memory
from rollproof.judge import Judge
from rollproof.paths import expand, make_home
from rollproof.report.tracking.address import store_name
from rollproof.run_folder import check_run_folder


def title(settings: Settings) -> str:
    if settings.flow in ("audit", "replay"):
        return f"{settings.flow} env={settings.env.name} harness={settings.harness.name}"
    return (
        f"{'evaluate ' if settings.flow == 'evaluate' else ''}env={settings.env.name} harness={settings.harness.name} "
        f"model={settings.model.name} engine={settings.engine.name} hardware={settings.hardware.name}"
    )


def preflight(settings: Settings) -> None:
    """Raise `ConfigError` for what the settings' types cannot show. A dry run installs nothing."""
    check_run_folder(settings)
    store_name()  # refuses a tracking URI whose password could not be hidden
    if not settings.dry_run:
        make_home()
    pin = pins.resolve(settings.env)
    load_checks(settings.checks)
    harness.check(settings.harness)
    if settings.flow != "replay":
        _check_model(settings)
        check_memory(settings)
    if installation := pins.installed(pin) if settings.dry_run else pins.install(pin):
        judge = Judge.stored(Path(settings.run.source)) if settings.run.source else Judge(settings.judge)
        with tempfile.NamedTemporaryFile() as log:
            asyncio.run(Environment(settings.env, installation.python, Path(log.name), judge).check_options())


def _check_model(settings: Settings) -> None:
    name = settings.model.name
    if settings.engine.name == "api":
        from rollproof.engine.chat_api import api_key

        api_key(settings.engine, "engine")
    elif not (re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name) or (name and expand(name).is_dir())):
        raise ConfigError(f"model.name={name} is neither a folder nor a hub id such as owner/name.")
    if settings.flow != "audit" and settings.engine.name == "vllm":
        from rollproof.engine.vllm import check

        check(settings)


def plan(settings: Settings) -> list[str]:
    pin = pins.resolve(settings.env)
    facts = ", ".join(f"{key} {value}" for key, value in pin.describe().items())
    state = "installed" if pins.installed(pin) else "not installed yet, so env.args' values are not checked"
    return [
        f"install {settings.env.name} ({facts}): {state}",
        *(["take GPUs: " + "\n#    ".join(memory)] if (memory := check_memory(settings)) else []),
        *{"evaluate": _eval_stages, "replay": _replay_stages}.get(settings.flow, _smoke_stages)(settings),
        "verdict" + "".join(f"; {name} is waived" for name in settings.checks.waive),
    ]


def _eval_stages(settings: Settings) -> Iterator[str]:
    yield _start(settings)
    yield "play each task's reference solution and an idle agent, to find broken tasks"
    yield f"eval: {_attempts(settings)}" + (", but those that are already scored" if settings.run.resume else "")


def _replay_stages(settings: Settings) -> Iterator[str]:
    yield f"play the train and eval episodes of {settings.run.source} again, and compare"


def _smoke_stages(settings: Settings) -> Iterator[str]:
    yield f"audit it on {settings.audit.tasks} tasks of each split"
    if settings.flow == "audit":
        return
    train, warmup = settings.train, settings.warmup
    method = f"LoRA rank {train.lora_rank}" if train.lora_rank else "full fine-tuning"
    batch = f"{train.tasks_per_step} tasks x {train.group_size} episodes"
    yield f"{_start(settings)}, and load the trainer on {settings.hardware.device} ({method})"
    if warmup.steps:
        yield f"warm up: {warmup.steps} steps on {warmup.tasks_per_step} reference solutions each"
    if settings.changes_weights:
        yield "probe the weight sync with a changed copy, and restore"
    yield f"eval before: {_attempts(settings)}"
    yield (
        f"{train.steps} steps of {batch}: rollouts, update, sync"
        if train.steps
        else f"rollouts of {batch}, with no update"
    )
    yield "probe the last weights"
    yield f"eval after: {_attempts(settings)}"


def _start(settings: Settings) -> str:
    engine = settings.engine
    return f"attach to {engine.base_url}" if engine.base_url else f"start the {engine.name} engine"


def _attempts(settings: Settings) -> str:
    return f"{settings.eval.tasks} tasks x {settings.eval.attempts} attempts"
