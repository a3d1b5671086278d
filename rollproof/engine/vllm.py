"""The vLLM engine: a server of our own, or one that is already running. Light to import."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from rollproof.config import EngineSettings, Settings
from rollproof.engine import vllm_launcher
from rollproof.engine.vllm_client import VllmEngine
from rollproof.engine.vllm_connection import Connection, StatusError
from rollproof.errors import ConfigError, EpisodeError, RunError

if TYPE_CHECKING:
    from rollproof.models import Checkpoint

__all__ = ["VllmEngine", "check", "start"]


class ServedModel(BaseModel):
    id: str
    root: str
    max_model_len: int | None
    """None for a LoRA adapter."""


class ServedModels(BaseModel):
    data: list[ServedModel]


def check(settings: Settings) -> None:
    """Raise `ConfigError` for what cannot work. It starts nothing and writes nothing."""
    engine = settings.engine
    if engine.base_url:
        _api_key(engine)
    elif engine.python:
        vllm_launcher.existing_python(engine.python)
    else:
        requirement = vllm_launcher.pin(engine).requirement
        if settings.hardware.device == "cpu" and not engine.requirement:
            raise ConfigError(
                f"engine=vllm installs {requirement}, a CUDA build, but hardware.device=cpu. Use engine=embedded, "
                "name a CPU installation of vLLM with engine.python, or attach to a server with engine.base_url"
            )


async def start(settings: Settings, checkpoint: "Checkpoint", log: Path, progress: Callable[[str], None]) -> VllmEngine:
    """New weights pass through the folder of `log`."""
    check(settings)
    options = settings.engine
    if options.base_url:
        progress(f"attaching to vLLM at {options.base_url}")
        connection = Connection(options.base_url, _api_key(options), options.request_seconds)
        source = {"base_url": connection.url}
    else:
        python = await vllm_launcher.interpreter(options, progress)
        connection = vllm_launcher.launch(python, settings, checkpoint, log)
        source = {"python": str(python)} if options.python else {"requirement": vllm_launcher.pin(options).requirement}
    try:
        if connection.server:
            await vllm_launcher.wait_until_ready(connection, options.start_seconds, progress)
        return await _open(connection, settings, checkpoint, log.parent.absolute(), source)
    except BaseException:
        await connection.close()
        raise


def _api_key(engine: EngineSettings) -> str:
    if not engine.api_key_env:
        return ""
    key = os.environ.get(engine.api_key_env, "").strip()
    # Neither message shows the setting's value: a common slip is to put the key itself there.
    if not key:
        raise ConfigError("the variable that engine.api_key_env names is not set. Export the server's key in it")
    if not key.isprintable():
        raise ConfigError("the variable that engine.api_key_env names must hold the key alone, on one line")
    return key


async def _open(
    connection: Connection, settings: Settings, checkpoint: "Checkpoint", scratch: Path, source: dict[str, str]
) -> VllmEngine:
    try:
        name, window = _choose_model(await _list_models(connection), settings, checkpoint.folder)
        version = (await connection.call("/version"))["version"]
        engine = VllmEngine(connection, name, window, scratch, {"version": version, **source})
        if not await engine.has_processed_logprobs():
            raise ConfigError(
                "the server at engine.base_url returns logprobs that ignore the temperature. "
                "Start it with --logprobs-mode processed_logprobs"
            )
        if settings.changes_weights and not await engine.takes_weights():
            raise ConfigError(
                "the server at engine.base_url takes no weight updates. Start it with VLLM_SERVER_DEV_MODE=1 on an "
                "address that only you can reach, or set train.steps=0 warmup.steps=0"
            )
    except EpisodeError as error:
        raise RunError(f"vLLM at {connection.url} cannot be used: {error}") from None
    if settings.changes_weights and not connection.server:
        await _reset_weights(engine, checkpoint)
    return engine


async def _list_models(connection: Connection) -> list[ServedModel]:
    not_vllm = ConfigError(f"engine.base_url: {connection.url}/v1/models is not the model list of a vLLM server")
    try:
        return ServedModels.model_validate(await connection.call("/v1/models")).data
    except ValidationError:
        raise not_vllm from None
    except StatusError as error:
        if error.status in (401, 403):
            raise ConfigError(
                f"the server at {connection.url} {'refused the' if connection.key else 'needs a'} key. "
                "Name the variable that holds it with engine.api_key_env"
            ) from None
        raise (not_vllm if error.status == 404 else error) from None


def _choose_model(served: list[ServedModel], settings: Settings, folder: Path) -> tuple[str, int]:
    name, needed = settings.model.name, settings.limits.context_tokens
    for model in served:
        if model.max_model_len and {model.id, model.root} & {name, str(folder), str(folder.resolve())}:
            if model.max_model_len < needed:
                raise ConfigError(
                    f"limits.context_tokens={needed} exceeds the window of the server at engine.base_url, "
                    f"{model.max_model_len}. Lower it, or start the server with --max-model-len {needed}"
                )
            # A reload from a path that the server cannot see breaks it, so heed the one sign that it gives.
            if settings.changes_weights and Path(model.root).is_absolute() and not os.access(model.root, os.F_OK):
                raise ConfigError(
                    f"the server at engine.base_url reads its model from {model.root}, which this machine lacks. New "
                    "weights go through files: run it on this file system, or set train.steps=0 warmup.steps=0"
                )
            return model.id, model.max_model_len
    raise ConfigError(
        f"model.name={name}, but the server at engine.base_url serves {', '.join(model.id for model in served)}. "
        f"Change model.name or, if that is the same model, start the server with --served-model-name {name}"
    )


async def _reset_weights(engine: VllmEngine, checkpoint: "Checkpoint") -> None:
    """Show that updates work before any time is spent, and undo whatever an earlier run trained into the server."""
    from rollproof.models import on_torch_thread  # imports torch, which `check` must not

    # Not straight from the checkpoint's folder, whose files lack a tied head and would leave the trained one in place.
    model = await on_torch_thread(replace(checkpoint, device="cpu").load)
    await engine.load_weights(model.state_dict())
