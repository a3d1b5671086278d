"""A schedule for each sweep that has a cron. Whether it is on is the user's choice, which Prefect's database keeps."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.schedules import CronSchedule
from pydantic import ValidationError

from flows.launch.sweeps import read_sweep, sweep_names
from rollproof.errors import ConfigError
from rollproof.paths import SHIPPED

SLUG = "from-file"


@dataclass(frozen=True)
class SweepSchedule:
    sweep: str
    cron: CronSchedule
    turned_on: bool

    def after(self, stored: Sequence[DeploymentSchedule]) -> DeploymentScheduleCreate:
        """At first a cron that the user wrote is on, and a shipped one is off, so as not to surprise a laptop."""
        own = not (SHIPPED / "conf" / "sweep" / f"{self.sweep}.yaml").exists()
        active = next((schedule.active for schedule in stored if schedule.slug == SLUG), own)
        return DeploymentScheduleCreate(schedule=self.cron, active=self.turned_on or active, slug=SLUG)


def sweep_schedules(turn_on: Collection[str]) -> list[SweepSchedule]:
    crons = {name: cron for name in sweep_names() if (cron := read_sweep(name).cron)}
    for name in set(turn_on) - crons.keys():
        raise ConfigError(f"--schedule {name} is not a sweep with a cron. Those are: {', '.join(crons)}.")
    schedules = []
    for name, cron in crons.items():
        try:
            schedules.append(SweepSchedule(name, CronSchedule(cron=cron, timezone="UTC"), name in turn_on))
        except ValidationError:
            raise ConfigError(f'The cron of sweep={name}, "{cron}", is not valid.') from None
    return schedules


def added_in_ui(stored: Sequence[DeploymentSchedule]) -> list[DeploymentScheduleCreate]:
    """Registering a deployment replaces all of its schedules, so these are sent again."""
    return [
        DeploymentScheduleCreate(
            schedule=old.schedule, active=old.active, parameters=old.parameters, slug=old.slug or str(old.id)
        )
        for old in stored
        if old.slug != SLUG
    ]
