"""Check an environment, with no model: `python -m flows.audit env=wikispeedia`."""

if __name__ == "__main__":
    # Ahead of the imports, so that a bad config or a dry run is answered without loading MLflow or Prefect.
    from flows.launch.command import main

    main("audit")

from typing import Any

from prefect import State, flow
from prefect.runtime import flow_run

from flows.launch.states import outcome
from rollproof.audit.tokenizer import tokenizer_renderer
from rollproof.config import Settings
from rollproof.run import open_run
from tasks.audit import audit_environment
from tasks.environment import install_environment


@flow(persist_result=False)
async def audit(settings: Settings) -> State[Any]:
    async with open_run(settings, {"prefect_flow_run_id": str(flow_run.id)}, "audit") as run:
        renderer = tokenizer_renderer(settings.model)
        environment, schedule = await install_environment(run)
        return outcome(run.conclude(await audit_environment(run, environment, schedule, renderer)))
