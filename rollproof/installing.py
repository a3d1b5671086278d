"""Installs a run's environment at its pin, starts it and draws its tasks."""

import asyncio

from rollproof import pins
from rollproof.envhost.client import Environment
from rollproof.run import Run
from rollproof.schedule import Schedule


async def install_environment(run: Run) -> tuple[Environment, Schedule]:
    settings = run.settings
    pin = pins.resolve(settings.env)
    installation = await asyncio.to_thread(pins.install, pin)
    environment = Environment(settings.env, installation.python, run.folder / "logs" / "environment.log")
    run.resources.push_async_callback(environment.close)
    schedule = await Schedule.draw(environment, settings)
    run.pin("env", pin.describe() | {"data": environment.provenance, "packages": installation.packages})
    facts = ", ".join(
        f"{key} {value[:12]}" for key, value in (pin.describe() | environment.provenance).items() if key != "repository"
    )
    run.progress.say(f"{settings.env.name} is installed: {facts}")
    if len(schedule.eval_tasks) < settings.eval.tasks:
        run.progress.say(f"it has only {len(schedule.eval_tasks)} eval tasks, not eval.tasks={settings.eval.tasks}")
    return environment, schedule
