"""What a package's `pyproject.toml` says of its dependencies, with what its uv workspace adds."""

import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from rollproof.errors import ConfigError
from rollproof.pins.places import Place, matches

ENVKIT_NAME = "rollproof-envkit"
LOCK_FILES = ("uv.lock", "pylock.toml", "requirements.lock")
ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class Lock:
    name: str
    text: str


@dataclass(frozen=True)
class Manifest:
    place: Place
    name: str
    pyproject: dict[str, Any]
    root: Path
    """Of its workspace, or else its own folder."""
    workspace: str
    """The `pyproject.toml` of a workspace above it."""
    sources: dict[str, dict[str, Any]]
    """The `tool.uv.sources` that hold on this machine, with paths made absolute."""
    lock: Lock | None

    @property
    def is_dynamic(self) -> bool:
        project = self.pyproject.get("project")
        return project is None or "dependencies" in project.get("dynamic", [])

    @property
    def requires_python(self) -> str:
        try:
            return str(SpecifierSet(str(self.pyproject.get("project", {}).get("requires-python", ""))))
        except InvalidSpecifier as error:
            raise ConfigError(f"the pyproject.toml of {self.place} has a bad requires-python: {error}") from None

    def requirements(self, extras: Collection[str] = ()) -> list[Requirement]:
        project = self.pyproject.get("project", {})
        optional = project.get("optional-dependencies", {}).items()
        chosen = [line for extra, lines in optional if canonicalize_name(extra) in extras for line in lines]
        return self._parse([*project.get("dependencies", []), *chosen])

    def build_requirements(self) -> list[Requirement]:
        return self._parse(self.pyproject.get("build-system", {}).get("requires", []))

    def local_names(self) -> set[str]:
        """The packages that it takes from a folder."""
        return {
            name
            for name, source in self.sources.items()
            if source.get("workspace") or ("path" in source and not source["path"].name.endswith(ARCHIVES))
        }

    def members(self) -> Iterator[Path]:
        workspace = _uv(tomllib.loads(self.workspace) if self.workspace else self.pyproject).get("workspace", {})
        yield self.root
        for pattern in workspace.get("members", []):
            yield from (each for each in self.place.glob(self.root, pattern) if _is_member(each, self.root, workspace))

    def _parse(self, lines: list[str]) -> list[Requirement]:
        try:
            requirements = [Requirement(line) for line in lines]
        except InvalidRequirement as error:
            raise ConfigError(f"the pyproject.toml of {self.place} has a bad requirement: {error}") from None
        for requirement in requirements:
            requirement.name = canonicalize_name(requirement.name)
            requirement.extras = set(map(canonicalize_name, requirement.extras))
        return [each for each in requirements if each.marker is None or each.marker.evaluate()]


def read(place: Place) -> Manifest | None:
    if (text := place.read(place.folder / "pyproject.toml")) is None:
        return None
    pyproject = _toml(text, place)
    root, workspace = (place.folder, "") if "workspace" in _uv(pyproject) else _workspace(place)
    sources = _file_urls(pyproject) | _sources(tomllib.loads(workspace), root) | _sources(pyproject, place.folder)
    files = [root / LOCK_FILES[0], *(place.folder / name for name in LOCK_FILES[1:])]
    lock = next((Lock(file.name, locked) for file in files if (locked := place.read(file))), None)
    name = pyproject.get("project", {}).get("name") or pyproject.get("tool", {}).get("poetry", {}).get("name")
    return Manifest(place, canonicalize_name(name or place.folder.name), pyproject, root, workspace, sources, lock)


def _toml(text: str, owner: object) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"the pyproject.toml of {owner} is not valid TOML: {error}") from None


def _uv(pyproject: dict[str, Any]) -> dict[str, Any]:
    return dict(pyproject.get("tool", {}).get("uv", {}))


def _workspace(place: Place) -> tuple[Path, str]:
    for folder in place.parents():
        text = place.read(folder / "pyproject.toml") or ""
        if _is_member(place.folder, folder, _uv(_toml(text, folder)).get("workspace", {})):
            return folder, text
    return place.folder, ""


def _is_member(folder: Path, root: Path, workspace: dict[str, Any]) -> bool:
    def listed(key: str) -> bool:
        return any(matches(folder, root, pattern) for pattern in workspace.get(key, []))

    return listed("members") and not listed("exclude")


def _sources(pyproject: dict[str, Any], folder: Path) -> dict[str, dict[str, Any]]:
    return {
        canonicalize_name(name): source | ({"path": (folder / source["path"]).resolve()} if "path" in source else {})
        for name, choices in _uv(pyproject).get("sources", {}).items()
        for source in (choices if isinstance(choices, list) else [choices])
        if isinstance(source, dict) and ("marker" not in source or Marker(source["marker"]).evaluate())
    }


def _file_urls(pyproject: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """`name @ file:///folder` is a local package too, and an edit to it must make a new installation."""
    lines = pyproject.get("project", {}).get("dependencies", [])
    found = (re.match(r"\s*([\w.-]+)[^@]*@\s*file://(/\S+)", line) for line in lines)
    paths = {canonicalize_name(match[1]): Path(unquote(match[2])).resolve() for match in found if match}
    return {name: {"path": path} for name, path in paths.items() if (path / "pyproject.toml").exists()}
