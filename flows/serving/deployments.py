"""Register the deployments with Prefect, behind one concurrency limit, and tidy what an earlier server left."""

import contextlib
import datetime
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import PrefectClient
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner
from prefect.states import Cancelled, Crashed
from prefect.types.entrypoint import EntrypointType

from flows.serving import deployed
from flows.serving.forms import schema_of
from flows.serving.schedules import SweepSchedule, added_in_ui

POLL_SECONDS = 2


class Deployments:
    def __init__(self, client: PrefectClient, machine: str | None, slots: int) -> None:
        self._client, self._slots, self._suffix = client, slots, f"@{machine}" if machine else ""
        self._tag = f"rollproof{self._suffix}"
        self._ours = DeploymentFilter.model_validate({"tags": {"all_": [self._tag]}})
        # With one place more than the limit, it goes on proposing runs, and so they show as waiting and not as late.
        self.runner = Runner(None, POLL_SECONDS, prefetch_seconds=0, limit=slots + 1, pause_on_shutdown=False)

    async def register(self, schedules: Sequence[SweepSchedule]) -> list[DeploymentResponse]:
        ids = [
            await self._add(deployed.smoke, "smoke", {"env": "wikispeedia"}),
            await self._add(deployed.evaluate, "evaluate", {"env": "wikispeedia"}),
            await self._add(deployed.sweep, "sweep", {"sweep": "quick"}),
            # The UI shows a schedule only by its time, so each gets a deployment that bears its sweep's name.
            *[await self._add(deployed.sweep, f"sweep-{one.sweep}", {"sweep": one.sweep}, one) for one in schedules],
        ]
        await self._end_leftovers()
        for deployment in await self._client.read_deployments(deployment_filter=self._ours):
            if deployment.id not in ids:
                await self._client.delete_deployment(deployment.id)
        await self._share_limit(ids)
        return [await self._client.read_deployment(deployment) for deployment in ids]

    async def _add(
        self, flow: Flow[..., Any], name: str, chosen: dict[str, str], schedule: SweepSchedule | None = None
    ) -> UUID:
        """The runner is given the flow itself, so it never loads code from an entrypoint that the API holds."""
        name, stored, paused = name + self._suffix, [], False
        with contextlib.suppress(ObjectNotFound):
            earlier = await self._client.read_deployment_by_name(f"{flow.name}/{name}")
            stored, paused = earlier.schedules, earlier.paused
        deployment = await self.runner.aadd_flow(
            flow,
            name,
            schedules=[*([schedule.after(stored)] if schedule else []), *added_in_ui(stored)],
            paused=paused,
            parameters=chosen,
            tags=[self._tag],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        fields = {key: schema_of(key) | {"position": place} for place, key in enumerate(flow.parameters.properties)}
        form = {"title": "Parameters", "type": "object", "properties": fields, "required": list(chosen)}
        await self._change(deployment, parameter_openapi_schema=form)
        return deployment

    async def _end_leftovers(self) -> None:
        """Runs that were started by hand and are still queued stay queued."""
        now = datetime.datetime.now(datetime.UTC)
        killed = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
        due = {"state": {"type": {"any_": ["SCHEDULED"]}}, "expected_start_time": {"before_": now}}
        for which, state, message in (
            (killed, Crashed, "The server was killed while this ran."),
            (due, Cancelled, "The server was down when this was due."),
        ):
            runs = FlowRunFilter.model_validate(which)
            for run in await self._client.read_flow_runs(deployment_filter=self._ours, flow_run_filter=runs):
                if which is killed or run.auto_scheduled:
                    await self._client.set_flow_run_state(run.id, state(message=message), force=True)

    async def _share_limit(self, deployments: Sequence[UUID]) -> None:
        """It is made anew, since a killed server leaves its slots taken."""
        with contextlib.suppress(ObjectNotFound):
            await self._client.delete_global_concurrency_limit_by_name(self._tag)
        limit = GlobalConcurrencyLimitCreate(name=self._tag, limit=self._slots)
        created = await self._client.create_global_concurrency_limit(limit)
        for deployment in deployments:
            await self._change(deployment, global_concurrency_limit_id=str(created))

    async def _change(self, deployment: UUID, **fields: object) -> None:
        """The API takes these, but the runner does not."""
        await self._client.request("PATCH", "/deployments/{id}", path_params={"id": deployment}, json=fields)
