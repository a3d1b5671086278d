"""Find the commit that changed an environment: `python -m flows.bisect env=maze good=v1 bad=main`."""

if __name__ == "__main__":
    # Ahead of the imports, so that a bad config or a dry run is answered without loading torch, MLflow or Prefect.
    from flows.launch.command import main

    main("bisect")

from typing import Any

from prefect import State, flow
from prefect.states import Completed, Failed

from flows.launch.subflow import play
from rollproof.bisect import trials
from rollproof.bisect.settings import BisectSettings
from tasks.bisect import announce


@flow(persist_result=False, flow_run_name="{settings.run.env.name} · {settings.good}..{settings.bad}")
async def bisect(settings: BisectSettings) -> State[Any]:
    found = await trials.bisect(settings.run, settings.good, settings.bad, settings.symptom, play)
    await announce(found)
    if len(found.suspects) == 1:
        return Completed(name="Found", message=found.headline)
    return Failed(name="Inconclusive" if found.suspects or found.trials[-1].run else "Broke", message=found.headline)
