"""The vLLM engine: servers of our own, or ones that are already running. Light to import."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel, ValidationError

from rollproof.concurrency import together
from rollproof.config import Settings
from rollproof.config.engine import ADAPTER_RANKS
from rollproof.engine import vllm_launcher
from rollproof.engine.chat_api import api_key
from rollproof.engine.vllm_client import Client
from rollproof.engine.vllm_connection import Connection, StatusError
from rollproof.engine.vllm_servers import VllmEngine
from rollproof.errors import ConfigError, EpisodeError, RunError
from rollproof.gpu.queue import Placement
from rollproof.gpu.shape import find_shape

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
        api_key(engine, "engine")
    elif engine.python:
        vllm_launcher.existing_python(engine.python)
    else:
        requirement = vllm_launcher.pin(engine).requirement
        if settings.hardware.device == "cpu" and not engine.requirement:
            raise ConfigError(
                f"engine=vllm installs {requirement}, a CUDA build, but hardware.device=cpu. Use engine=embedded, "
                "name a CPU installation of vLLM with engine.python, or attach to a server with engine.base_url"
            )
    if engine.adapter_rank(settings.train) not in (None, *ADAPTER_RANKS):
        raise ConfigError(f"vLLM's adapters have a rank of at most {ADAPTER_RANKS[-1]}. Set engine.adapters=false")
    _check_adapter_dtype(settings, settings.model.dtype)
    if shape := find_shape(settings.model):
        split = engine.tensor_parallel
        if shape.heads % split or (shape.kv_heads % split and split % shape.kv_heads):
            raise ConfigError(
                f"engine.tensor_parallel={split} does not divide the model's {shape.heads} attention heads "
                f"and {shape.kv_heads} key heads. engine.replicas takes any number"
            )
        if engine.routed_experts and not shape.experts:
            raise ConfigError(f"engine.routed_experts=true, but {settings.model.name} is no mixture of experts")


def _check_adapter_dtype(settings: Settings, dtype: str) -> None:
    """vLLM would start, and then die on an assertion in a kernel."""
    own_on_cuda = settings.hardware.device == "cuda" and not settings.engine.base_url
    if own_on_cuda and dtype == "float32" and vllm_launcher.adapter_rank(settings):
        raise ConfigError(
            "vLLM's LoRA kernels for CUDA do not compute in float32. Set engine.adapters=false to send merged weights"
        )


async def start(
    settings: Settings,
    checkpoint: Checkpoint,
    log: Path,
    progress: Callable[[str], None],
    placement: Placement | None = None,
) -> VllmEngine:
    """New weights pass through the folder of `log`."""
    check(settings)
    _check_adapter_dtype(settings, checkpoint.dtype)  # `auto` is float32 on a GPU without bf16
    options, connections = settings.engine, list[Connection]()
    adapters = bool(vllm_launcher.adapter_rank(settings))
    try:
        if options.base_url:
            for url in (options.base_url, *options.replica_urls):
                progress(f"attaching to vLLM at {url}")
                connections.append(Connection(url, api_key(options, "engine"), options.request_seconds))
            if len({connection.url for connection in connections}) < len(connections):
                raise ConfigError("engine.replica_urls names a server twice, or the one at engine.base_url")
            source = {"base_url": connections[0].url}
        else:
            await _launch(connections, settings, checkpoint, placement or Placement(), log, progress)
            source = {"python": str(vllm_launcher.existing_python(options.python))} if options.python else {}
            source = source or {"requirement": str(vllm_launcher.pin(options).requirement)}
        opened = await together(_open(connection, settings, checkpoint, adapters) for connection in connections)
        facts = {"version": ", ".join(sorted({version for _, version in opened})), **source}
        engine = VllmEngine([client for client, _ in opened], log.parent.absolute(), facts, adapters)
        if options.base_url and settings.changes_weights and not adapters:
            await _reset_weights(engine, checkpoint)
        return engine
    except BaseException:
        await asyncio.gather(*(connection.close() for connection in connections))
        raise


async def _launch(
    connections: list[Connection],
    settings: Settings,
    checkpoint: Checkpoint,
    placement: Placement,
    log: Path,
    progress: Callable[[str], None],
) -> None:
    """Whole servers rather than vLLM's own data parallelism, so that each can be sent a load and probed for it."""
    options = settings.engine
    python, size = await vllm_launcher.interpreter(options, progress), options.tensor_parallel
    with contextlib.ExitStack() as ports:
        for number in range(options.replicas):
            own = replace(placement, engine=placement.engine[number * size : (number + 1) * size])
            port = ports.enter_context(vllm_launcher.held_port())
            file = log.with_stem(f"{log.stem}-{number + 1}") if number else log
            connections.append(vllm_launcher.launch(python, settings, checkpoint, own, port, file))
        await together(vllm_launcher.wait_until_ready(each, options.start_seconds, progress) for each in connections)


async def _open(
    connection: Connection, settings: Settings, checkpoint: Checkpoint, adapters: bool
) -> tuple[Client, str]:
    """A client of a server that is fit for the run, and the server's version."""
    experts, server = settings.engine.routed_experts and settings.flow == "smoke", f"the server at {connection.url}"
    try:
        name, window = _choose_model(await _list_models(connection), settings, checkpoint.folder, server)
        client = Client(connection, name, window, experts)
        if not await client.has_processed_logprobs():
            raise ConfigError(
                f"{server} returns logprobs that ignore the temperature. "
                "Start it with --logprobs-mode processed_logprobs"
            )
        if experts and not await client.returns_experts():
            raise ConfigError(f"{server} returns no routed experts. Start it with --enable-return-routed-experts")
        if adapters and not await client.has_route("/v1/load_lora_adapter"):
            raise ConfigError(
                f"{server} takes no adapters. Start it with VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 and --enable-lora "
                f"--max-lora-rank {settings.engine.adapter_rank(settings.train)}, or set engine.adapters=false"
            )
        if settings.changes_weights and not adapters and not await client.has_route("/collective_rpc"):
            raise ConfigError(
                f"{server} takes no weight updates. Start it with VLLM_SERVER_DEV_MODE=1 on an "
                "address that only you can reach, or set train.steps=0 warmup.steps=0"
            )
        return client, (await connection.call("/version"))["version"]
    except EpisodeError as error:
        raise RunError(f"vLLM at {connection.url} cannot be used: {error}") from None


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


def _choose_model(served: list[ServedModel], settings: Settings, folder: Path, server: str) -> tuple[str, int]:
    name, needed = settings.model.name, settings.limits.context_tokens
    for model in served:
        if model.max_model_len and {model.id, model.root} & {name, str(folder), str(folder.resolve())}:
            if model.max_model_len < needed:
                raise ConfigError(
                    f"limits.context_tokens={needed} exceeds the window of {server}, "
                    f"{model.max_model_len}. Lower it, or start the server with --max-model-len {needed}"
                )
            # A reload from a path that the server cannot see breaks it, so heed the one sign that it gives.
            if settings.changes_weights and Path(model.root).is_absolute() and not os.access(model.root, os.F_OK):
                raise ConfigError(
                    f"{server} reads its model from {model.root}, which this machine lacks. New "
                    "weights go through files: run it on this file system, or set train.steps=0 warmup.steps=0"
                )
            return model.id, model.max_model_len
    raise ConfigError(
        f"model.name={name}, but {server} serves {', '.join(model.id for model in served)}. "
        f"Change model.name or, if that is the same model, start the server with --served-model-name {name}"
    )


async def _reset_weights(engine: VllmEngine, checkpoint: Checkpoint) -> None:
    """Show that updates work before any time is spent, and undo whatever an earlier run trained into the server."""
    from rollproof.models import on_torch_thread  # imports torch, which `check` must not

    # Not straight from the checkpoint's folder, whose files lack a tied head and would leave the trained one in place.
    model = await on_torch_thread(replace(checkpoint, device="cpu").load)
    await engine.load_weights(model.state_dict())
