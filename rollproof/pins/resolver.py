"""From settings to a pin. It changes no work tree, and uses the network only for commits that are not here."""

import tempfile
from dataclasses import replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from rollproof.config import EnvSettings
from rollproof.errors import ConfigError
from rollproof.paths import expand
from rollproof.pins import content, dependencies, trees, verifiers
from rollproof.pins.interpreters import python_for
from rollproof.pins.manifest import Manifest
from rollproof.pins.pin import Pin
from rollproof.pins.places import WORKTREE, Locator, repository_of
from rollproof.pins.repository import Commit
from rollproof.redaction import without_credentials


def resolve(settings: EnvSettings, *, offline: bool = False) -> Pin:
    """With `offline`, a commit that would have to be fetched raises `NotFetched`."""
    try:
        locator = _locator(settings, offline)
        paths = [("env.path", settings.path)] if settings.path is not None else []
        paths += [("env.depends_on", path) for path in settings.depends_on]
        named = [dependencies.package(locator, expand(path).resolve(), f"{key}={path}") for key, path in paths]
        if settings.is_verifiers:  # as it is shipped, whatever `env.rev` moves
            named.append(dependencies.package(Locator(worktree=True), verifiers.BRIDGE, "the verifiers bridge"))
        pins = [_pin(manifest, extras) for manifest, extras in dependencies.closure(locator, named)]
    except OSError as error:
        raise ConfigError(f"env.path={settings.path} cannot be read: {error}") from error
    if settings.path is None:
        pins.insert(0, pin_requirement("env.requirement", settings.requirement or "", with_envkit=True))
    beside = tuple(sorted(pins[1:], key=lambda pin: pin.name))
    exact = sorted(pin_requirement("env.also_install", text, with_envkit=False).name for text in settings.also_install)
    declared = [pin.manifest.requires_python for pin in pins if pin.manifest]
    python = python_for([f"=={settings.python}.*"] if settings.python else declared)
    return replace(pins[0], worktree=locator.worktree, dependencies=beside, also_install=tuple(exact), python=python)


def commits_between(settings: EnvSettings, good: str, bad: str) -> list[Commit]:
    """The first-parent history of the environment's repository after `good`, up to and with `bad`, oldest first."""
    return repository_of(folder_of(settings)).commits_between(good, bad)


def folder_of(settings: EnvSettings) -> Path:
    if settings.path is None:
        raise ConfigError(f"{settings.name or 'it'} has no commits: change the version in env.requirement instead")
    return expand(settings.path).resolve()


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


def _locator(settings: EnvSettings, offline: bool) -> Locator:
    if settings.rev is None or settings.rev == WORKTREE:
        return Locator(worktree=settings.rev == WORKTREE, offline=offline)
    return Locator(repository_of(folder_of(settings), offline).at(settings.rev), offline=offline)


def _pin(manifest: Manifest, extras: frozenset[str]) -> Pin:
    place, revision = manifest.place, manifest.place.revision
    subdirectory = revision.relative(place.folder) if revision else ""
    pin = Pin("folder", subdirectory, extras=extras, folder=place.folder, revision=revision, manifest=manifest)
    if revision and revision.repository.is_submodule:
        return replace(pin, kind="submodule", content_hash=trees.changes_hash(place))
    with tempfile.TemporaryDirectory() as scratch:
        return replace(pin, content_hash=content.content_hash(trees.folder_files(place, Path(scratch))))
