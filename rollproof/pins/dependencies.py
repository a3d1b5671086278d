"""The local packages that an environment needs: those in `env.depends_on`, and those that any of them declares."""

from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from rollproof.errors import ConfigError
from rollproof.pins import manifest
from rollproof.pins.manifest import ENVKIT_NAME, Manifest
from rollproof.pins.places import Locator


def package(locator: Locator, folder: Path, label: str) -> Manifest:
    place = locator.locate(folder)
    try:
        if found := manifest.read(place):
            return found
    except (AttributeError, TypeError, ValueError) as error:
        raise ConfigError(f"{label} has a pyproject.toml with a value of the wrong form: {error}") from None
    if place.revision:
        raise ConfigError(f"{label} has no pyproject.toml at {place.revision.commit[:12]}")
    if not folder.is_dir():
        raise ConfigError(f"{label} is not a folder")
    raise ConfigError(f"{label} has no pyproject.toml. Name the folder of a Python package")


def closure(locator: Locator, named: Sequence[Manifest]) -> list[tuple[Manifest, frozenset[str]]]:
    """`named` first, each with the extras that are asked of it. A named package wins over a declared one."""
    found: dict[str, Manifest] = {}
    for each in named:
        if each.name == ENVKIT_NAME:
            raise ConfigError(f"{each.place} is envkit, which is always installed from the copy that rollproof ships")
        _add(found, each)
    fixed, extras, waiting = set(found), {name: frozenset[str]() for name in found}, list(found)
    while waiting:
        user = found[waiting.pop()]
        local = user.local_names() - {ENVKIT_NAME}
        unseen = map(Requirement, sorted(local) if user.is_dynamic else [])
        for requirement in (*user.requirements(extras[user.name]), *user.build_requirements(), *unseen):
            name = requirement.name
            if name in local - fixed:
                _add(found, _declared(locator, user, name))
            if name in found and not (name in extras and requirement.extras <= extras[name]):
                extras[name] = extras.get(name, frozenset()) | requirement.extras
                waiting.append(name)
    return [(each, extras[name]) for name, each in found.items()]


def _add(found: dict[str, Manifest], new: Manifest) -> None:
    if (old := found.setdefault(new.name, new)).place.folder != new.place.folder:
        raise ConfigError(f"{new.name} is in both {old.place} and {new.place}. Name only one of them in env.depends_on")


def _declared(locator: Locator, user: Manifest, name: str) -> Manifest:
    if path := user.sources[name].get("path"):
        found = package(locator, path, f"{path}, where {user.name} looks for {name},")
        if found.name != name:
            raise ConfigError(f"{user.name} looks for {name} in {found.place}, which holds {found.name}")
        return found
    # Reading a member's name must not stop the run because that member is dirty, unless it is the one wanted.
    lenient = Locator(locator.moved, worktree=True, offline=locator.offline)
    for folder in user.members():
        if (member := manifest.read(lenient.locate(folder))) and member.name == name:
            return package(locator, folder, name)
    raise ConfigError(f"{user.name} takes {name} from its workspace, and {user.root} has no such member")
