"""The tasks that sample, train and judge."""

from typing import Literal

from rollproof.checks.finding import Result
from rollproof.checks.verdict import Verdict
from rollproof.episode import TrainEpisode
from rollproof.loop import Loop
from rollproof.store.batch import Batch
from tasks.policies import once


@once
async def restore(loop: Loop) -> None:
    await loop.restore()


@once
async def warm_up(loop: Loop) -> None:
    await loop.warm_up()


@once
async def evaluate(loop: Loop, name: Literal["eval_before", "eval"]) -> None:
    await loop.evaluate(name)


@once
async def roll_out(loop: Loop, step: int) -> Batch[TrainEpisode]:
    return await loop.roll_out(step)


@once
async def update(loop: Loop, batch: Batch[TrainEpisode]) -> None:
    await loop.update(batch)


@once
async def sync(loop: Loop, version: int) -> None:
    await loop.sync(version)


@once
async def save_checkpoint(loop: Loop, version: int) -> None:
    await loop.save_checkpoint(version)


@once
async def probe_sync(loop: Loop) -> None:
    await loop.probe_sync()


@once
async def probe_policy(loop: Loop) -> None:
    await loop.probe_policy()


@once
async def judge(loop: Loop, audited: list[Result]) -> Verdict:
    return loop.conclude(audited)
