"""Which folder a sweep writes to: a new one, or its own earlier one if it resumes."""

from pathlib import Path

from rollproof.errors import ConfigError
from rollproof.paths import expand, home
from rollproof.report.tracking.address import store_name
from rollproof.run_folder import new_name
from rollproof.sweep.results import RESULT, SweepResult
from rollproof.sweep.settings import SweepSettings


def folder_for(settings: SweepSettings) -> Path:
    if settings.dir:
        folder = expand(settings.dir).resolve()
    elif not settings.resume:
        return home() / "sweeps" / new_id(settings.name)
    else:
        begun = (file.parent for file in home().glob(f"sweeps/*/{RESULT}"))
        if not (earlier := [folder for folder in begun if folder.name.split("-", 3)[-1] == settings.name]):
            raise ConfigError(f"There is no sweep={settings.name} in {home() / 'sweeps'} to resume. Name its run.dir.")
        folder = max(earlier)
    stored = stored_result(folder) if settings.resume else None
    if stored and (stored.name, stored.experiment, stored.store) != (settings.name, settings.experiment, store_name()):
        raise ConfigError(
            f"{folder} holds sweep={stored.name}, of the experiment {stored.experiment} in {stored.store}."
        )
    if not stored and folder.is_dir() and any(entry.name != ".lock" for entry in folder.iterdir()):
        raise ConfigError(f"run.dir={folder} is in use. Name a new or empty folder, or resume: run.resume=true.")
    return folder


def new_id(name: str) -> str:
    return f"{new_name()}-{name}"


def stored_result(folder: Path) -> SweepResult | None:
    file = folder / RESULT
    try:
        return SweepResult.model_validate_json(file.read_bytes()) if file.exists() else None
    except ValueError as error:
        raise ConfigError(f"{file} is not the result of a sweep: {error}") from None
