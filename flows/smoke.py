"""Train for a few steps and return a verdict: `python -m flows.smoke env=wikispeedia harness=rlm`."""

if __name__ == "__main__":
    # Ahead of the imports, so that a bad config or a dry run is answered without loading torch, MLflow or Prefect.
    from flows.launch.command import main

    main("smoke")

from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run

from flows.launch.states import outcome
from rollproof.concurrency import side_by_side
from rollproof.config import Settings
from rollproof.loop import Loop
from rollproof.parts import open_harness
from rollproof.rollout.policy import Policy
from rollproof.rollout.runner import Runner
from rollproof.run import open_run
from tasks.audit import audit_environment
from tasks.environment import install_environment
from tasks.setup import fetch_model, load_trainer, start_engine
from tasks.stages import evaluate, judge, probe_policy, probe_sync, roll_out, sync, update, warm_up


@flow(persist_result=False)
async def smoke(settings: Settings) -> State[Any]:
    async with open_run(settings, {"prefect_flow_run_id": str(flow_run.id)}) as run:
        async with side_by_side() as group:
            installed = group.create_task(install_environment(run))
            checkpoint, renderer = await fetch_model(run)
            engine = group.create_task(start_engine(run, checkpoint, renderer))
            trainer = group.create_task(load_trainer(run, checkpoint))
            environment, schedule = await installed
            audited = await audit_environment(run, environment, schedule, renderer)
        policy = Policy(engine.result(), settings.engine.concurrency)
        runner = Runner(environment, await open_harness(run, renderer), policy, renderer, settings.limits)
        loop = Loop(run, runner, schedule, trainer.result(), checkpoint)

        if settings.warmup.steps:
            await warm_up(loop)
        if settings.changes_weights:
            await probe_sync(loop)
            await sync(loop, 0)
        await evaluate(loop, "eval_before")
        for step in range(1, settings.train.steps + 1):
            await update(loop, await roll_out(loop, step))
            await sync(loop, step)
        if not settings.train.steps:
            await update(loop, await roll_out(loop, 1))
        await probe_policy(loop)
        await evaluate(loop, "eval")
        return outcome(await judge(loop, audited))
