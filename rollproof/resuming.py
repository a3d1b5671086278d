"""What a smoke finds of its earlier sittings, and what it tells the user when it cannot go on."""

import contextlib
import shlex
import traceback
from collections.abc import AsyncIterator
from pathlib import Path

from rollproof.config import Settings
from rollproof.episode import Episode
from rollproof.errors import ConfigError, RunError
from rollproof.paths import expand
from rollproof.rollout.runner import Stage
from rollproof.run import Run
from rollproof.run_folder import earlier_settings
from rollproof.store.files import read_episodes

EARLIER_EVALS = "eval_earlier"
_FULL_DISK = ("no space left on device", "disk quota exceeded", "file too large")
_NO_MEMORY = ("out of memory", "outofmemoryerror", "memoryerror", "can't allocate memory", "cannot allocate memory")


def check_resume(settings: Settings) -> None:
    """Before the run's folder is touched."""
    if not (settings.run.resume and settings.run.dir and (earlier := earlier_settings(settings.run.dir))):
        return
    folder = expand(settings.run.dir)
    for key in ("tasks", "attempts"):
        if earlier["eval"][key] != getattr(settings.eval, key):
            raise ConfigError(
                f"eval.{key} was {earlier['eval'][key]}, and must stay so: the evals before and after are compared."
            )
    begun = max((int(file.name.partition("-")[0]) for file in folder.glob("episodes/train/[0-9]*.parquet")), default=0)
    if settings.train.steps < min(begun, earlier["train"]["steps"]):
        raise ConfigError(f"train.steps={settings.train.steps}, but the run in {folder} has reached step {begun}.")


def stored_episodes(folder: Path, stage: Stage) -> list[Episode]:
    """Errors too: they are evidence, and playing them again would hide them."""
    planned = stage.task_ids()
    files = sorted(folder.glob(f"episodes/*/{stage.step:05}-{stage.name}-*.parquet"))
    episodes = [episode for file in files for episode in read_episodes(file)]
    for episode in episodes:
        if planned.pop(episode.episode_id, None) != episode.task_id:
            raise ConfigError(
                f"{folder} holds {episode.episode_id} on task {episode.task_id}, which is not what this run would "
                "play. To resume, an environment must keep its first tasks in their order when asked for more."
            )
    return episodes


def set_aside_earlier_evals(folder: Path, version: int) -> list[Episode]:
    """A run that grew has a last eval that is no longer its last. Readers of `episodes/eval` would pool the two."""
    aside = folder / "episodes" / EARLIER_EVALS
    for file in folder.glob("episodes/eval/[0-9]*-eval-*.parquet"):
        if int(file.name.partition("-")[0]) != version:
            aside.mkdir(exist_ok=True)
            file.rename(aside / file.name)
    return read_episodes(aside) if aside.exists() else []


@contextlib.asynccontextmanager
async def resumable(run: Run) -> AsyncIterator[None]:
    """Turns what a machine does to a run into a `RunError` that says what to do."""
    try:
        yield
    except ConfigError:
        raise
    except Exception as error:
        # By the words, since these come through torch, safetensors, pyarrow and other processes' logs.
        said = str(error) if isinstance(error, RunError) else "".join(traceback.format_exception_only(error)).strip()
        if any(words in said.lower() for words in _FULL_DISK):
            said += (
                f"\nThe disk is full, or a limit on files was reached. Free space for {run.folder}, or save less with "
                f"a lower train.checkpoints_kept (now {run.settings.train.checkpoints_kept}; a run resumes with none)."
            )
        elif any(words in said.lower() for words in (*_NO_MEMORY, "sigkill")):
            certain = any(words in said.lower() for words in _NO_MEMORY)
            said += f"\n{'Memory ran out' if certain else 'Memory may have run out'}. {_ways_to_save(run.settings)}"
        elif not isinstance(error, RunError):
            raise
        command = f"python -m flows.smoke run.resume=true {shlex.quote(f'run.dir={run.folder}')}"
        raise RunError(f"{said}\nFinished episodes and steps are kept. To go on: {command}") from error


def _ways_to_save(settings: Settings) -> str:
    train, engine = settings.train, settings.engine
    ways = [f"lower train.micro_batch_tokens (now {train.micro_batch_tokens})"]
    ways += [] if train.activation_checkpointing else ["set train.activation_checkpointing=true"]
    if engine.name == "embedded":
        ways.append(f"lower engine.concurrency (now {engine.concurrency})")
    if settings.hardware.device == "cuda":
        ways += ["set a lower engine.gpu_memory_share"] * (engine.name == "vllm") + ["raise train.ranks"]
    anew = "lower limits.context_tokens" + ("" if train.lora_rank else " or set train.lora_rank")
    return f"As you resume, {', or '.join(ways)}. In a new run, you can also {anew}."
