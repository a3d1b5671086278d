"""Run the deployments until a signal comes or a server dies, and then cancel what is running."""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
from collections.abc import Sequence

from prefect import get_client
from prefect.client.schemas.responses import DeploymentResponse
from prefect.settings import get_current_settings

from flows.serving.deployed import ALLOW_VARIABLE
from flows.serving.deployments import Deployments
from flows.serving.schedules import SLUG, sweep_schedules
from flows.serving.uis import Uis
from rollproof.errors import RunError
from rollproof.redaction import without_credentials
from rollproof.report.terminal import say


def serve(uis: Uis, options: argparse.Namespace, signals: Sequence[int]) -> None:
    os.environ[ALLOW_VARIABLE] = " ".join(options.allow)
    asyncio.run(_serve(uis, options, signals))


async def _serve(uis: Uis, options: argparse.Namespace, signals: Sequence[int]) -> None:
    async with get_client() as client:
        if error := await client.api_healthcheck():
            raise RunError(
                f"Prefect does not answer at {without_credentials(str(client.api_url))} ({type(error).__name__})."
            )
        deployments = Deployments(client, options.name, options.slots)
        runner, registered = deployments.runner, await deployments.register(sweep_schedules(options.schedule))

    running, stop = asyncio.create_task(runner.start()), asyncio.Event()
    await asyncio.sleep(0)  # the runner first sets its own handler for SIGTERM, which exits without waiting for runs
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    while not (runner.started or running.done()):
        await asyncio.sleep(0.1)
    say(_greeting(uis, registered, options.slots), stderr=False)

    try:
        while not (stop.is_set() or running.done()):
            for server in uis.servers:
                server.ensure_alive()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1)
    finally:
        if not running.done():
            say("Stopping...")
            await runner.astop()
        for run in multiprocessing.active_children():  # the runner cancels only what it can still look up in Prefect
            run.terminate()
        await running


def _greeting(uis: Uis, deployments: Sequence[DeploymentResponse], slots: int) -> str:
    lines = [
        f"Prefect      {uis.links.get('Prefect') or without_credentials(get_current_settings().ui_url or '')}",
        f"MLflow       {uis.links['MLflow']}",
        f"Deployments  {', '.join(deployment.name for deployment in deployments)} ({slots} at a time)",
    ]
    for deployment in deployments:
        for schedule in (schedule for schedule in deployment.schedules if schedule.slug == SLUG):
            sweep, cron = deployment.parameters["sweep"], schedule.schedule.model_dump()["cron"]
            state = "on" if schedule.active else f"off. Turn it on in the UI, or with --schedule {sweep}"
            lines.append(f"Schedule     {sweep} ({cron}, UTC) is {'paused in the UI' if deployment.paused else state}")
    return "\n".join([*lines, "Ctrl-C stops everything."])
