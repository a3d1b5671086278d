"""The task that audits the environment."""

from rollproof.audit.run import audit
from rollproof.audit.wording import tally
from rollproof.checks.finding import Result
from rollproof.envhost.client import Environment
from rollproof.rollout.renderer import Renderer
from rollproof.run import Run
from rollproof.schedule import Schedule
from tasks.policies import once


@once
async def audit_environment(
    run: Run, environment: Environment, schedule: Schedule, renderer: Renderer | None
) -> list[Result]:
    with run.timing("audit"):
        results = await audit(run.settings, environment, schedule.tasks(), renderer, run.folder)
    run.progress.say(f"audit: {tally(results)}")
    return results
