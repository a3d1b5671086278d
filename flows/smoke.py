"""Train for a few steps and return a verdict: `python -m flows.smoke env=wikispeedia harness=rlm`."""

if __name__ == "__main__":
    # Ahead of the imports, so that a bad config or a dry run is answered without loading torch, MLflow or Prefect.
    from flows.launch.command import main

    main("smoke")

from typing import Any

from prefect import State, flow

from flows.launch.states import open_flow_run, outcome, run_name
from rollproof.concurrency import side_by_side
from rollproof.config import Settings
from rollproof.journal import Journal
from rollproof.loop import Loop
from rollproof.parts import take_gpus, torch_numbers
from rollproof.resuming import check_resume, resumable
from rollproof.runners import open_runner
from tasks.audit import audit_environment
from tasks.environment import install_environment
from tasks.setup import fetch_model, load_trainer, start_engine
from tasks.stages import (
    evaluate,
    judge,
    probe_policy,
    probe_sync,
    restore,
    roll_out,
    save_checkpoint,
    sync,
    update,
    warm_up,
)


@flow(persist_result=False, flow_run_name=run_name)
async def smoke(settings: Settings) -> State[Any]:
    check_resume(settings)
    async with open_flow_run(settings) as run, resumable(run):
        journal = Journal(run)
        async with side_by_side() as group:
            installed = group.create_task(install_environment(run))
            checkpoint, renderer = await fetch_model(run)
            checkpoint, gpus = await take_gpus(run, checkpoint)
            engine = group.create_task(start_engine(run, checkpoint, renderer, gpus))
            trainer = group.create_task(load_trainer(run, checkpoint, torch_numbers(gpus.trainer)))
            environment, schedule = await installed
            audited = journal.audited(await audit_environment(run, environment, schedule, renderer))
        runner = await open_runner(run, environment, engine.result(), renderer)
        loop = Loop(run, journal, runner, schedule, trainer.result(), checkpoint)

        if settings.run.resume:
            await restore(loop)
        if settings.warmup.steps:
            await warm_up(loop)
        if settings.changes_weights:
            await probe_sync(loop)
            await sync(loop, 0)
        if settings.warmup.steps:
            await save_checkpoint(loop, 0)
        await evaluate(loop, "eval_before")
        for step in range(1, settings.train.steps + 1):
            await update(loop, await roll_out(loop, step))
            await sync(loop, step)
            await save_checkpoint(loop, step)
        if not settings.train.steps:
            await update(loop, await roll_out(loop, 1))
        await probe_policy(loop)
        await evaluate(loop, "eval")
        return await outcome(run, await judge(loop, audited))
