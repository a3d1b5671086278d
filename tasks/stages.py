"""The tasks that sample, train and judge."""

import contextlib
import time
from collections.abc import Iterator
from typing import Literal

from rollproof.checks.verdict import Verdict
from rollproof.episode import TrainEpisode
from rollproof.loop import Loop
from rollproof.store.batch import Batch
from tasks.policies import once


@contextlib.contextmanager
def _timed(loop: Loop, name: str, step: int) -> Iterator[None]:
    started = time.monotonic()
    yield
    loop.run.log("time", {name: time.monotonic() - started}, step)


@once
async def warm_up(loop: Loop) -> None:
    with _timed(loop, "warmup", 0):
        await loop.warm_up()


@once
async def evaluate(loop: Loop, name: Literal["eval_before", "eval"]) -> None:
    with _timed(loop, name, 0):
        await loop.evaluate(name)


@once
async def roll_out(loop: Loop, step: int) -> Batch[TrainEpisode]:
    with _timed(loop, "rollouts", step):
        return await loop.roll_out(step)


@once
async def update(loop: Loop, batch: Batch[TrainEpisode]) -> None:
    with _timed(loop, "update", batch.step):
        await loop.update(batch)


@once
async def sync(loop: Loop, version: int) -> None:
    with _timed(loop, "sync", version):
        await loop.sync(version)


@once
async def probe(loop: Loop) -> None:
    with _timed(loop, "probe", 0):
        await loop.probe()


@once
async def judge(loop: Loop) -> Verdict:
    return loop.run.conclude(loop.checks())
