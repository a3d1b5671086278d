"""Installs a run's environment at its pin, starts it and draws its tasks."""

import asyncio

from rollproof import pins
from rollproof.envhost.client import Environment
from rollproof.judge import Judge
from rollproof.run import Run
from rollproof.schedule import Schedule

_UNSAID = ("repository", "lock_hash", "workspace_hash")


async def install_environment(run: Run, judge: Judge | None = None) -> tuple[Environment, Schedule]:
    """A replay passes `Judge.stored(folder)`. Any other run gets the judge of its settings."""
    settings = run.settings
    pin = pins.resolve(settings.env)
    installation = await asyncio.to_thread(pins.install, pin)
    judge = judge or Judge(settings.judge, run.folder, lambda usage: run.log("judge", usage, int(usage["calls"])))
    run.resources.push_async_callback(_close_judge, run, judge)
    environment = Environment(settings.env, installation.python, run.folder / "logs" / "environment.log", judge)
    run.resources.push_async_callback(environment.close)
    schedule = await Schedule.draw(environment, settings)
    skipped = {"skipped": environment.skipped} if environment.skipped else {}
    run.pin("env", pin.describe() | {"data": environment.provenance, "packages": installation.packages} | skipped)
    facts = ", ".join(
        f"{key} {value[:12]}" for key, value in (pin.describe() | environment.provenance).items() if key not in _UNSAID
    )
    run.progress.say(f"{settings.env.name} is installed: {facts}")
    for name, reason in environment.skipped.items():
        run.progress.say(f"it skips {name}: {reason}")
    if len(schedule.eval_tasks) < settings.eval.tasks and environment.provenance.get("splits") != "eval":
        run.progress.say(f"it has only {len(schedule.eval_tasks)} eval tasks, not eval.tasks={settings.eval.tasks}")
    return environment, schedule


async def _close_judge(run: Run, judge: Judge) -> None:
    await judge.close()
    if any((usage := judge.usage() | {"reused": judge.reused}).values()):
        run.progress.say("judge: " + ", ".join(f"{name} {count:.0f}" for name, count in usage.items()))
