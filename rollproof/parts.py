"""Starts the parts of a run that hold or drive the model. Each is stopped when the run ends."""

import asyncio
import gc
import os
from collections.abc import Sequence
from dataclasses import replace

import torch

from rollproof.engine import vllm
from rollproof.engine.embedded import EmbeddedEngine
from rollproof.engine.interface import Engine
from rollproof.errors import ConfigError
from rollproof.gpu.devices import Gpu
from rollproof.gpu.needs import Needs, uses_gpus
from rollproof.gpu.queue import Placement, reserve
from rollproof.gpu.shape import read_shape
from rollproof.hub import fetch_checkpoint, load_renderer, weights_hash
from rollproof.models import Checkpoint, on_torch_thread
from rollproof.rollout.renderer import Renderer
from rollproof.run import Run
from rollproof.store.files import write_atomically


async def fetch_model(run: Run) -> tuple[Checkpoint, Renderer]:
    checkpoint = await asyncio.to_thread(fetch_checkpoint, run.settings)
    renderer = await asyncio.to_thread(load_renderer, checkpoint, run.settings)
    tools = "template" if renderer.native_tools else "system prompt"
    facts: dict[str, object] = {"revision": checkpoint.revision, "dtype": checkpoint.dtype, "tools_declared_by": tools}
    if renderer.opens_reasoning:
        facts["opens_reasoning"] = True
    if checkpoint.revision is None:  # a folder's name says nothing of the weights in it
        facts["weights_sha256"] = await asyncio.to_thread(weights_hash, checkpoint.folder)
    run.pin("model", facts)
    if run.settings.flow == "smoke":  # so that its stored ids can be read without the model
        write_atomically(run.folder / "tokenizer.json", renderer.tokenizer_json().encode())
    run.progress.say(f"{run.settings.model.name} runs in {checkpoint.dtype}, with tools declared by the {tools}")
    return checkpoint, renderer


async def take_gpus(run: Run, checkpoint: Checkpoint) -> tuple[Checkpoint, Placement]:
    """Until the run ends. The checkpoint that is returned loads on the trainer's first GPU."""
    settings = run.settings
    if not uses_gpus(settings):
        return checkpoint, Placement()
    await on_torch_thread(_give_back_memory)
    needs = Needs(settings, read_shape(checkpoint.folder), checkpoint.dtype)
    placement = await run.resources.enter_async_context(
        reserve(needs, settings.engine.gpu_wait_seconds, run.progress.say)
    )
    taken = {"trainer": placement.trainer, "engine": placement.engine}
    run.pin("gpus", {part: ", ".join(gpu.model for gpu in gpus) for part, gpus in taken.items() if gpus})
    here = [] if settings.train.sharded else torch_numbers(placement.trainer)
    here += torch_numbers(placement.engine) if settings.engine.name == "embedded" else []
    if here:  # or torch would open a context on its first GPU, which may be another run's
        await on_torch_thread(torch.cuda.set_device, here[0])
    return _on_first(checkpoint, placement.trainer), placement


async def start_engine(
    run: Run, checkpoint: Checkpoint, renderer: Renderer, placement: Placement | None = None
) -> Engine:
    """Without a placement, it takes GPUs itself."""
    settings = run.settings
    placement = placement or (await take_gpus(run, checkpoint))[1]
    if settings.engine.name == "embedded":
        model = await on_torch_thread(_on_first(checkpoint, placement.engine).load)
        sizes = settings.engine.concurrency, settings.limits.context_tokens
        embedded = await on_torch_thread(EmbeddedEngine, model, renderer.decode, *sizes)
        run.resources.push_async_callback(embedded.close)
        return embedded
    server = await vllm.start(settings, checkpoint, run.folder / "logs" / "vllm.log", run.progress.say, placement)
    run.resources.push_async_callback(server.close)
    run.pin("engine", server.describe())
    return server


def torch_numbers(gpus: Sequence[Gpu]) -> list[int]:
    """Looked up, not arranged with `CUDA_VISIBLE_DEVICES`: a process reads that once, and may make many runs."""
    if not gpus:
        return []
    seen = [f"GPU-{torch.cuda.get_device_properties(number).uuid}" for number in range(torch.cuda.device_count())]
    for number, entry in enumerate(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[: len(seen)]):
        seen[number] = entry.strip() if entry.strip().startswith("MIG-") else seen[number]
    for gpu in gpus:
        if gpu.uuid not in seen:
            raise ConfigError(
                f"torch does not see nvidia-smi's GPU {gpu.name}, {gpu.uuid}. Set CUDA_DEVICE_ORDER=PCI_BUS_ID, "
                "or name GPUs by UUID in CUDA_VISIBLE_DEVICES."
            )
    return [seen.index(gpu.uuid) for gpu in gpus]


def _on_first(checkpoint: Checkpoint, gpus: Sequence[Gpu]) -> Checkpoint:
    return replace(checkpoint, device=f"cuda:{torch_numbers(gpus)[0]}") if gpus else checkpoint


def _give_back_memory() -> None:
    """What an earlier run in this process left would count as another program's."""
    gc.collect()
    torch.cuda.empty_cache()
