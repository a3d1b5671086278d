"""Installing vLLM and starting a server of our own."""

import asyncio
import importlib.metadata
import os
import secrets
import shutil
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from rollproof import pins
from rollproof.config import EngineSettings, Settings
from rollproof.engine.vllm_connection import Connection, last_words
from rollproof.errors import ConfigError, RunError
from rollproof.servers import Server, free_port

if TYPE_CHECKING:
    from rollproof.models import Checkpoint

PROGRESS_SECONDS = 10
CPU_FLAGS = (
    "--enforce-eager",  # compiling outlasts a short run
    "--no-enable-chunked-prefill",  # the CPU build dies when it splits the prompt of a request that has a seed
)


def pin(engine: EngineSettings) -> pins.Pin:
    declared = map(Requirement, importlib.metadata.requires("rollproof") or [])
    default = next(f"vllm{requirement.specifier}" for requirement in declared if requirement.name == "vllm")
    return pins.pin_requirement("engine.requirement", engine.requirement or default, with_envkit=False)


def existing_python(name: str) -> Path:
    if not (found := shutil.which(Path(name).expanduser())):
        raise ConfigError(f"engine.python={name} is not a program. Name the `bin/python` of an environment with vLLM")
    return Path(found).absolute()  # not resolved: a virtual environment's python is a link out of it


async def interpreter(engine: EngineSettings, progress: Callable[[str], None]) -> Path:
    if engine.python:
        return existing_python(engine.python)
    if not pins.installed(wanted := pin(engine)):
        progress(f"installing {wanted.requirement}: several GB, the first time only")
    return (await asyncio.to_thread(pins.install, wanted)).python


def launch(python: Path, settings: Settings, checkpoint: "Checkpoint", log: Path) -> Connection:
    port, key = free_port(), secrets.token_urlsafe()
    command = [
        *(str(python), "-m", "vllm.entrypoints.cli.main", "serve", str(checkpoint.folder)),
        "--host=127.0.0.1",
        f"--port={port}",
        f"--dtype={checkpoint.dtype}",
        f"--max-model-len={settings.limits.context_tokens}",
        f"--max-num-seqs={settings.engine.concurrency}",
        f"--gpu-memory-utilization={settings.engine.gpu_memory_share}",
        "--generation-config=vllm",
        "--logprobs-mode=processed_logprobs",
        *(CPU_FLAGS if checkpoint.device == "cpu" else []),
    ]
    loopback = socket.if_indextoname(1)
    # The trainer's packages must not shadow vLLM's own, and neither must a folder in the working directory.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "PYTHONSAFEPATH": "1",
        "PYTHONUNBUFFERED": "1",
        "PATH": os.pathsep.join([str(python.parent), *os.get_exec_path()]),  # kernels are built with its own ninja
        "VLLM_API_KEY": key,  # so that we never mistake another run's server on this port for ours
        "VLLM_SERVER_DEV_MODE": "1" if settings.changes_weights else "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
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
