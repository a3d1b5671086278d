"""Starts the parts of a run that hold or drive the model. Each is stopped when the run ends."""

import asyncio

import torch

from rollproof.engine import vllm
from rollproof.engine.embedded import EmbeddedEngine
from rollproof.engine.interface import Engine
from rollproof.harness.default import DefaultHarness
from rollproof.harness.rlm import open_rlm
from rollproof.hub import fetch_checkpoint, load_renderer
from rollproof.models import Checkpoint, on_torch_thread
from rollproof.rollout.play import Harness
from rollproof.rollout.renderer import Renderer
from rollproof.run import Run
from rollproof.train.trainer import Trainer


async def fetch_model(run: Run) -> tuple[Checkpoint, Renderer]:
    checkpoint = await asyncio.to_thread(fetch_checkpoint, run.settings)
    renderer = await asyncio.to_thread(load_renderer, checkpoint, run.settings)
    tools = "template" if renderer.native_tools else "system prompt"
    run.pin("model", {"revision": checkpoint.revision, "dtype": checkpoint.dtype, "tools_declared_by": tools})
    run.progress.say(f"{run.settings.model.name} runs in {checkpoint.dtype}, with tools declared by the {tools}")
    return checkpoint, renderer


async def start_engine(run: Run, checkpoint: Checkpoint, renderer: Renderer) -> Engine:
    settings = run.settings
    if settings.engine.name == "embedded":
        model = await on_torch_thread(checkpoint.load)
        embedded = EmbeddedEngine(model, renderer.decode, settings.engine.concurrency, settings.limits.context_tokens)
        run.resources.push_async_callback(embedded.close)
        return embedded
    server = await vllm.start(settings, checkpoint, run.folder / "logs" / "vllm.log", run.progress.say)
    run.resources.push_async_callback(server.close)
    run.pin("engine", server.describe())
    return server


async def load_trainer(run: Run, checkpoint: Checkpoint) -> Trainer:
    train = run.settings.train

    def load() -> Trainer:
        torch.manual_seed(run.settings.run.seed)  # LoRA starts from random values
        return Trainer(
            checkpoint.load(),
            micro_batch_tokens=train.micro_batch_tokens,
            max_grad_norm=train.max_grad_norm,
            lora_rank=train.lora_rank,
            embeddings=train.embeddings,
            activation_checkpointing=train.activation_checkpointing,
        )

    return await on_torch_thread(load)


async def open_harness(run: Run, renderer: Renderer) -> Harness:
    settings = run.settings
    if settings.harness.name == "default":
        return DefaultHarness(settings.harness)
    return await run.resources.enter_async_context(open_rlm(settings, fenced=not renderer.native_tools))
