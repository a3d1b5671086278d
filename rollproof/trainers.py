"""Starts a run's trainer: in this process, or sharded over ranks."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import torch

from rollproof.errors import ConfigError
from rollproof.models import Checkpoint, on_torch_thread
from rollproof.run import Run
from rollproof.train.trainer import Trainer


async def load_trainer(run: Run, checkpoint: Checkpoint, devices: Sequence[int] | None = None) -> Trainer:
    """`devices` has a GPU for each rank, numbered as this process's torch numbers them. None takes the first."""
    train, seed = run.settings.train, run.settings.run.seed
    options: dict[str, Any] = {
        "micro_batch_tokens": train.micro_batch_tokens,
        "max_grad_norm": train.max_grad_norm,
        "lora_rank": train.lora_rank,
        "embeddings": train.embeddings,
        "activation_checkpointing": train.activation_checkpointing,
        "attention": train.attention,
    }
    if train.sharded:
        return await _start_ranks(run, replace(checkpoint, device="cpu"), devices, options)

    def load() -> Trainer:
        torch.manual_seed(seed)  # LoRA starts from random values
        return Trainer((replace(checkpoint, device=f"cuda:{devices[0]}") if devices else checkpoint).load(), **options)

    return await on_torch_thread(load)


async def _start_ranks(
    run: Run, checkpoint: Checkpoint, devices: Sequence[int] | None, options: dict[str, Any]
) -> Trainer:
    from rollproof.ranks import Ranks, join_command  # FSDP2 takes a while to import

    settings, names = run.settings, None
    if settings.hardware.device == "cuda":
        devices = devices or range(torch.cuda.device_count())
        if len(devices) < settings.train.ranks:
            raise ConfigError(f"train.ranks={settings.train.ranks} needs as many GPUs, and has {len(devices)}.")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = [visible.split(",")[index] if visible else str(index) for index in devices]
    ranks = Ranks(settings, names, run.folder / "logs" / "trainer.log")
    run.resources.push_async_callback(asyncio.to_thread, ranks.close)
    for node in range(1, settings.train.nodes):
        run.progress.say(f"on node {node}, run: {join_command(settings, node)}")
    # Not on the torch thread, which the engine needs meanwhile.
    await asyncio.to_thread(ranks.call, "load", checkpoint, settings.run.seed, **options)
    return cast(Trainer, ranks)
