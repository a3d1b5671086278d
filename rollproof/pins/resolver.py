"""From settings to a pin, with no network and no writes."""

from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from rollproof.config import EnvSettings
from rollproof.errors import ConfigError
from rollproof.pins import submodules
from rollproof.pins.content import content_hash
from rollproof.pins.pin import Pin, without_credentials


def resolve(settings: EnvSettings) -> Pin:
    if settings.path is None:
        return pin_requirement("env.requirement", settings.requirement or "", with_envkit=True)
    path = Path(settings.path).expanduser().resolve()
    try:
        submodule = submodules.find(path)
        if submodule is None or submodule.folder:  # an uninitialised one has no files to look at yet
            ensure_package(path, f"env.path={settings.path}")
        return submodule or Pin("folder", content_hash=content_hash(path), folder=path)
    except OSError as error:
        raise ConfigError(f"env.path={settings.path} cannot be read: {error}") from error


def pin_requirement(key: str, text: str, *, with_envkit: bool) -> Pin:
    problem = ConfigError(f"{key}={without_credentials(text)} must name one exact version, as in name==1.2")
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        raise problem from None
    exact = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in requirement.specifier)
    if not exact or requirement.marker:
        raise problem
    return Pin("requirement", requirement=str(requirement), with_envkit=with_envkit)


def ensure_package(folder: Path, name: str) -> None:
    if not folder.is_dir():
        raise ConfigError(f"{name} is not a folder")
    if not (folder / "pyproject.toml").is_file():
        raise ConfigError(f"{name} has no pyproject.toml. Name the folder of a Python package")
