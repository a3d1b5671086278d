"""Score a checkpoint or an API model: `python -m flows.evaluate env=terminal-bench engine=api ...`."""

if __name__ == "__main__":
    # Ahead of the imports, so that a bad config or a dry run is answered without loading MLflow or Prefect.
    from flows.launch.command import main

    main("evaluate")

from typing import Any

from prefect import State, flow

from flows.launch.states import open_flow_run, outcome, run_name
from rollproof.concurrency import side_by_side
from rollproof.config import Settings
from rollproof.evaluation.evaluation import Evaluation
from rollproof.runners import open_runner
from tasks.environment import install_environment
from tasks.evaluation import play_attempts, score_attempts, screen_tasks, start_model


@flow(persist_result=False, flow_run_name=run_name)
async def evaluate(settings: Settings) -> State[Any]:
    async with open_flow_run(settings) as run:
        async with side_by_side() as group:
            model = group.create_task(start_model(run))
            environment, schedule = await install_environment(run)
        evaluation = Evaluation(run, await open_runner(run, environment, *model.result()), schedule.eval_tasks)
        await screen_tasks(evaluation)
        await play_attempts(evaluation)
        return await outcome(run, await score_attempts(evaluation))
