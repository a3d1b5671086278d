"""Check an environment, with no model: `python -m flows.audit env=wikispeedia`."""

if __name__ == "__main__":
    # Ahead of the imports, so that a bad config or a dry run is answered without loading MLflow or Prefect.
    from flows.launch.command import main

    main("audit")

from typing import Any

from prefect import State, flow

from flows.launch.states import open_flow_run, outcome, run_name
from rollproof.audit.tokenizer import tokenizer_renderer
from rollproof.config import Settings
from tasks.audit import audit_environment
from tasks.environment import install_environment


@flow(persist_result=False, flow_run_name=run_name)
async def audit(settings: Settings) -> State[Any]:
    async with open_flow_run(settings) as run:
        renderer = tokenizer_renderer(settings.model)
        environment, schedule = await install_environment(run)
        return await outcome(run, run.conclude(await audit_environment(run, environment, schedule, renderer)))
