"""Play a stored run against another pin, with no model: `python -m flows.replay from=RUN env.rev=REV`."""

if __name__ == "__main__":
    # Ahead of the imports, so that a bad config or a dry run is answered without loading Prefect.
    from flows.launch.command import main

    main("replay")

from typing import Any

from prefect import State, flow

from flows.launch.states import open_flow_run, outcome, run_name
from rollproof import load_run
from rollproof.config import Settings
from rollproof.judge import Judge
from tasks.environment import install_environment, replay_episodes


@flow(persist_result=False, flow_run_name=run_name)
async def replay(settings: Settings) -> State[Any]:
    async with open_flow_run(settings) as run:
        judge = Judge.stored(load_run(str(settings.run.source)).folder)
        environment, schedule = await install_environment(run, judge)
        return await outcome(run, await replay_episodes(run, environment, schedule))
