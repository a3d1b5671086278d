"""Takes a run's GPUs, once no other run has them and their memory is free."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from rollproof.errors import RunError
from rollproof.gpu.devices import Gpu, try_lock, visible_gpus
from rollproof.gpu.needs import Needs, gib

POLL_SECONDS = 2
REMINDER_SECONDS = 60


@dataclass(frozen=True)
class Placement:
    """Empty on the CPU."""

    engine: tuple[Gpu, ...] = ()
    trainer: tuple[Gpu, ...] = ()
    cache_bytes: int | None = None
    """vLLM's KV cache on each of its GPUs."""


@contextlib.asynccontextmanager
async def reserve(needs: Needs, patience: float, say: Callable[[str], None]) -> AsyncIterator[Placement]:
    """Waits for other runs without limit, and for other programs' memory for `patience` seconds."""
    queued_until = time.monotonic()
    said, said_at = False, -float("inf")
    with contextlib.ExitStack() as held:
        while True:
            if gpus := await asyncio.to_thread(visible_gpus):
                needs.ensure_room(gpus)
            chosen, taken = _take(needs, gpus, held)
            if chosen is not None:
                break
            now = time.monotonic()
            state = "; ".join(_state(gpu, gpu in taken) for gpu in gpus) or "nvidia-smi lists none"
            most = max(needs.of(role, gpus[0].total or 0 if gpus else 0) for role in needs.roles)
            wanted = f"{len(needs.roles)} x GPU with {gib(most)} free"
            if queued := _would_do(needs, gpus, taken):
                queued_until = now
            elif now - queued_until >= patience:
                raise RunError(
                    f"No {wanted} was to be had in engine.gpu_wait_seconds={patience:g}: {state}. "
                    "Wait longer, or name other GPUs in CUDA_VISIBLE_DEVICES."
                )
            if queued != said or now - said_at >= REMINDER_SECONDS:
                say(f"waiting for {wanted}: {state}")
                said, said_at = queued, now
            await asyncio.sleep(POLL_SECONDS)
        placed = list(zip(needs.roles, chosen, strict=True))
        say("; ".join(f"GPU {gpu.name} holds {role}" for role, gpu in placed))
        caches = [needs.cache_bytes(role, gpu) for role, gpu in placed if role.engine]
        yield Placement(
            tuple(gpu for role, gpu in placed if role.engine),
            tuple(gpu for role, gpu in placed if role.trainer),
            None if None in caches else min(filter(None, caches), default=None),
        )


def _take(needs: Needs, gpus: list[Gpu], held: contextlib.ExitStack) -> tuple[list[Gpu] | None, list[Gpu]]:
    """All that the run needs or none, so that no two runs wait for each other. Also, the GPUs that others have."""
    with contextlib.ExitStack() as tried:
        locks = {gpu.uuid: tried.enter_context(lock) for gpu in gpus if (lock := try_lock(gpu))}
        chosen = needs.assign([gpu for gpu in gpus if gpu.uuid in locks])
        for gpu in chosen or ():
            held.enter_context(locks[gpu.uuid].pop_all())
        return chosen, [gpu for gpu in gpus if gpu.uuid not in locks]


def _would_do(needs: Needs, gpus: list[Gpu], taken: list[Gpu]) -> bool:
    """Whether the run could start once the other runs have left."""
    after = [Gpu(gpu.name, gpu.uuid, gpu.total, gpu.total) if gpu in taken else gpu for gpu in gpus]
    return needs.assign(after) is not None


def _state(gpu: Gpu, taken: bool) -> str:
    if taken:
        return f"another run has GPU {gpu.name}"
    return f"GPU {gpu.name} " + ("is free" if gpu.free is None else f"has {gib(gpu.free)} free")
