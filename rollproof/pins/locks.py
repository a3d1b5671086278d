"""Reading lock files, and whether one still says what its packages ask for.

`uv lock --check` cannot tell: it needs envkit at the path that the author had, and asks the index for it otherwise.
"""

import re
import tomllib
from collections.abc import Collection, Iterable
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rollproof.pins.manifest import ENVKIT_NAME, Lock, Manifest

_Need = tuple[str, frozenset[str], object]
"""A package's name, its extras, and the versions or the source that it may come from."""


def local_packages(lock: Lock) -> dict[str, dict[str, Any]]:
    """The entries of a `uv.lock` for packages in folders."""
    entries = tomllib.loads(lock.text).get("package", [])
    return {each["name"]: each for each in entries if each["source"].keys() & {"editable", "directory", "virtual"}}


def differences(entry: dict[str, Any], manifest: Manifest, extras: Collection[str]) -> set[str]:
    """The dependencies that `pyproject.toml` and the package's entry in `uv.lock` disagree on."""
    if manifest.is_dynamic:
        return set()
    declared = {_declared(each, manifest.sources.get(each.name, {})) for each in manifest.requirements(extras)}
    locked = {
        (each["name"], frozenset(each.get("extras", ())), _origin(each))
        for each in entry.get("metadata", {}).get("requires-dist", [])
        if "marker" not in each or any(Marker(each["marker"]).evaluate({"extra": name}) for name in ("", *extras))
    }
    return {name for name, _, _ in declared ^ locked} - {ENVKIT_NAME, manifest.name}


def versions(lock: Lock) -> list[Requirement]:
    """The exact versions in a `pylock.toml` or a `requirements.lock`."""
    if lock.name == "requirements.lock":
        lines: Iterable[str] = re.findall(
            r"^\s*([\w.-]+)(?:\[.*?\])?(\s*==.*?)\s*(?:\\|#|--|$)", lock.text, re.MULTILINE
        )
        lines = map("".join, lines)
    else:
        lines = (
            f"{each['name']}=={each['version']}" + (f"; {each['marker']}" if "marker" in each else "")
            for each in tomllib.loads(lock.text).get("packages", [])
            if "version" in each and each.keys() & {"wheels", "sdist"}
        )
    requirements = list(map(Requirement, lines))
    for requirement in requirements:
        requirement.name = canonicalize_name(requirement.name)
    return requirements


def _declared(requirement: Requirement, source: dict[str, Any]) -> _Need:
    url = (requirement.url or "").partition("#")[0]
    if url.startswith("git+") and not source:
        parts = urlsplit(url.removeprefix("git+"))
        path, _, rev = parts.path.partition("@")
        source = {"git": parts._replace(path=path).geturl(), "rev": rev}
    elif url and not source:
        source = {"url": url}
    return requirement.name, frozenset(requirement.extras), _origin(source | {"specifier": str(requirement.specifier)})


def _origin(source: dict[str, Any]) -> object:
    if "git" in source:
        parts = urlsplit(source["git"].removeprefix("git+"))
        given = dict(parse_qsl(parts.query)) | source
        rev = given.get("rev") or given.get("tag") or given.get("branch")
        return parts.hostname, parts.path.rstrip("/").removesuffix(".git"), rev
    if (
        source.keys() & {"path", "workspace", "editable", "directory", "virtual"}
        or source.get("url", "")[:5] == "file:"
    ):
        return "local"
    return urlsplit(source["url"]).path if "url" in source else SpecifierSet(source.get("specifier", ""))
