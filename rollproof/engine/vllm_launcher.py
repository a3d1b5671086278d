"""Installing vLLM and starting a server of our own."""

import asyncio
import contextlib
import importlib.metadata
import os
import secrets
import shutil
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from rollproof import pins
from rollproof.config import EngineSettings, Settings
from rollproof.engine.vllm_connection import Connection, last_words
from rollproof.errors import ConfigError, RunError
from rollproof.gpu.queue import Placement
from rollproof.paths import expand
from rollproof.pins.interpreters import python_for
from rollproof.servers import Server

if TYPE_CHECKING:
    from rollproof.models import Checkpoint

PYTHONS = "<3.15"
"""Those that vLLM is built for."""
PROGRESS_SECONDS = 10
BLIND_SHARE = 0.4
"""Of the memory, where there is no estimate to go by."""
CPU_FLAGS = (
    "--enforce-eager",  # compiling outlasts a short run
    "--no-enable-chunked-prefill",  # the CPU build dies when it splits the prompt of a request that has a seed
)


def pin(engine: EngineSettings) -> pins.Pin:
    declared = map(Requirement, importlib.metadata.requires("rollproof") or [])
    default = next(f"vllm{requirement.specifier}" for requirement in declared if requirement.name == "vllm")
    wanted = pins.pin_requirement("engine.requirement", engine.requirement or default, with_envkit=False)
    return replace(wanted, python=python_for([PYTHONS]))


def existing_python(name: str) -> Path:
    if not (found := shutil.which(expand(name))):
        raise ConfigError(f"engine.python={name} is not a program. Name the `bin/python` of an environment with vLLM")
    return Path(found).absolute()  # not resolved: a virtual environment's python is a link out of it


async def interpreter(engine: EngineSettings, progress: Callable[[str], None]) -> Path:
    if engine.python:
        return existing_python(engine.python)
    if not pins.installed(wanted := pin(engine)):
        progress(f"installing {wanted.requirement}: several GB, the first time only")
    return (await asyncio.to_thread(pins.install, wanted)).python


@contextlib.contextmanager
def held_port() -> Iterator[int]:
    """Bound but not listening. vLLM can bind it too, and in the minute before it does, nobody else is given it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def adapter_rank(settings: Settings) -> int | None:
    """None if this run sends no adapter."""
    return settings.engine.adapter_rank(settings.train) if settings.changes_weights else None


def flags(settings: Settings, checkpoint: Checkpoint, placement: Placement) -> Iterator[str]:
    engine = settings.engine
    yield f"--dtype={checkpoint.dtype}"
    yield f"--max-model-len={settings.limits.context_tokens}"
    yield f"--max-num-seqs={engine.concurrency}"
    yield f"--tensor-parallel-size={engine.tensor_parallel}"
    yield from ("--generation-config=vllm", "--logprobs-mode=processed_logprobs")
    if placement.cache_bytes:
        # Left to measure the GPU itself, vLLM would count a trainer that is loading beside it as its own memory.
        yield f"--kv-cache-memory-bytes={placement.cache_bytes}"
        # This now only makes it check that so much is free. Its default is nearly the whole GPU.
        yield f"--gpu-memory-utilization={placement.cache_bytes / max(gpu.total or 0 for gpu in placement.engine)}"
    else:
        yield f"--gpu-memory-utilization={engine.gpu_memory_share or BLIND_SHARE}"
    if rank := adapter_rank(settings):
        yield from ("--enable-lora", "--max-loras=1", f"--max-lora-rank={rank}")
        if not (engine.python or engine.requirement):  # older versions lack the flag
            # With atomic sums a logprob varies by chance, and cannot show that a small update arrived.
            yield "--lora-split-k-reduction=kernel"
    if engine.routed_experts and settings.flow == "smoke":
        yield "--enable-return-routed-experts"
    if checkpoint.device == "cpu":
        yield from CPU_FLAGS


def launch(
    python: Path, settings: Settings, checkpoint: Checkpoint, placement: Placement, port: int, log: Path
) -> Connection:
    """One server, on all of the placement's engine GPUs."""
    key = secrets.token_urlsafe()
    command = [
        *(str(python), "-m", "vllm.entrypoints.cli.main", "serve", str(checkpoint.folder)),
        *("--host=127.0.0.1", f"--port={port}", *flags(settings, checkpoint, placement)),
    ]
    adapters = adapter_rank(settings)
    loopback = socket.if_indextoname(1)
    # The trainer's packages must not shadow vLLM's own, and neither must a folder in the working directory.
    # Without VLLM_PORT, it asks the kernel for each internal port that it needs.
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VLLM_PORT")} | {
        "PYTHONSAFEPATH": "1",
        "PYTHONUNBUFFERED": "1",
        "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),  # kernels are built with its own ninja
        "VLLM_API_KEY": key,  # so that we never mistake another run's server on this port for ours
        "VLLM_SERVER_DEV_MODE": "1" if settings.changes_weights and not adapters else "0",
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1" if adapters else "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    if placement.engine:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in placement.engine)
    server = Server("vLLM", command, variables, log)
    return Connection(f"http://127.0.0.1:{port}", key, settings.engine.request_seconds, server)


async def wait_until_ready(connection: Connection, seconds: float, progress: Callable[[str], None]) -> None:
    server, began, reports = connection.server, time.monotonic(), 0
    assert server
    try:
        async with asyncio.timeout(seconds):
            while not await connection.is_healthy():
                server.ensure_alive()
                if (waited := time.monotonic() - began) >= reports * PROGRESS_SECONDS:
                    progress(f"starting vLLM: {waited:.0f} s so far, log in {server.log}")
                    reports += 1
                await asyncio.sleep(0.25)
    except TimeoutError:
        raise RunError(f"vLLM was not ready in engine.start_seconds={seconds:g}.\n{last_words(server)}") from None
    except RunError:
        raise RunError(f"vLLM exited while starting.\n{last_words(server)}") from None
