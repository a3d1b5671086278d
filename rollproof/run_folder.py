"""Which folder a run writes to, and whether it may: a new one, or its own earlier one if it resumes."""

import contextlib
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from rollproof.config import Settings
from rollproof.errors import ConfigError
from rollproof.keys import flatten
from rollproof.paths import expand, home

FREE_ON_RESUME = (
    *("run.dir", "run.resume", "run.traces", "dry_run", "eval.tasks", "eval.attempts", "checks.", "audit."),
    *("env.path", "env.rev", "env.depends_on", "env.load_seconds", "env.call_seconds", "judge.max_calls"),
    *("engine.start_seconds", "engine.gpu_memory_share", "model.revision"),
    *("engine.own_gpus", "engine.gpu_memory_gib", "engine.gpu_wait_seconds", "engine.check_memory"),
    *("train.steps", "train.micro_batch_tokens", "train.activation_checkpointing", "train.attention"),
    *("train.ranks", "train.nodes", "train.rendezvous", "train.checkpoint"),
    *(
        f"{server}.{key}"
        for server in ("engine", "judge")
        for key in ("base_url", "api_key_env", "concurrency", "retries", "request_seconds")
    ),
)
"""These say where things are, or how much is played, and not what an episode is. Pins are compared as they resolve."""


def find_run(run: str | Path) -> Path:
    """By its folder, by its name under `ROLLPROOF_HOME/runs`, or as `latest`, which passes over replays."""
    runs = home() / "runs"
    candidates: Iterable[Path] = [expand(run), runs / run]
    if run == "latest":
        newest_first = sorted(runs.glob("*/config.yaml"), reverse=True)
        candidates = (file.parent for file in newest_first if yaml.safe_load(file.read_bytes()).get("flow") != "replay")
    for folder in candidates:
        if (folder / "config.yaml").is_file():
            return folder.resolve()
    raise ConfigError(f"{run} is not a run. Name a run's folder, one of those in {runs}, or `latest`.")


def new_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def earlier_settings(folder: str) -> dict[str, Any] | None:
    """Of the run in this folder, if it got as far as storing them."""
    file = expand(folder) / "config.yaml"
    if not file.is_file():
        return None
    try:
        stored = yaml.safe_load(file.read_bytes())
        del stored["pins"]
    except yaml.YAMLError, KeyError, TypeError:
        raise ConfigError(f"run.dir={folder} cannot be resumed: {file} is not the config of a run.") from None
    return dict(stored)


def check_run_folder(settings: Settings) -> None:
    if not settings.run.dir:
        return None
    folder = expand(settings.run.dir)
    if settings.run.resume and (earlier := earlier_settings(settings.run.dir)):
        return _ensure_same_run(dict(flatten(Settings.model_validate(earlier).model_dump())), settings)
    begun = settings.run.resume and (folder / "logs" / "run.lock").exists()
    if folder.exists() and not begun and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(
            f"run.dir={folder} is in use. Name a new or empty folder, or resume an eval: run.resume=true."
        )
    return None


@contextlib.contextmanager
def claim(settings: Settings) -> Iterator[Path]:
    """Hold the folder for as long as the run goes."""
    check_run_folder(settings)
    folder = expand(settings.run.dir).resolve() if settings.run.dir else home() / "runs" / new_name()
    lock = FileLock(folder / "logs" / "run.lock", blocking=False, thread_local=False)
    new = not (folder / "logs").exists()
    try:
        (folder / "logs").mkdir(parents=True, exist_ok=settings.run.resume)  # of two new runs that race, one fails here
        lock.acquire()
    except Timeout:
        raise ConfigError(f"run.dir={folder} belongs to a run that is still going.") from None
    except OSError as error:
        raise ConfigError(f"run.dir={folder} cannot be used: {error.strerror}.") from None
    try:
        yield folder
    except ConfigError:
        if new and not (folder / "episodes").exists():  # nothing ran, so the corrected command may use the folder
            for entry in folder.iterdir():
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        raise
    finally:
        lock.release()


def _ensure_same_run(earlier: dict[str, Any], settings: Settings) -> None:
    now = dict(flatten(settings.model_dump()))
    changed = [
        f"{key} was {earlier.get(key)!r}, and is now {now.get(key)!r}"
        for key in earlier | now
        if earlier.get(key) != now.get(key) and not key.startswith(FREE_ON_RESUME)
    ]
    if changed:
        raise ConfigError(
            f"run.dir={settings.run.dir} holds a different run, so its episodes would not match the new ones:\n"
            + "\n".join(changed)
            + "\nLeave these out to keep the earlier values, or name a new folder."
        )
