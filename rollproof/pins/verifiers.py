"""What a verifiers package needs beyond its own dependencies."""

import importlib.metadata
import re
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rollproof.paths import SHIPPED

BRIDGE = SHIPPED / "envs" / "verifiers-bridge"
BRIDGE_NAME = "rollproof-verifiers-bridge"


def missing_bounds(venv: Path, package: str) -> list[str]:
    """Upper bounds that nobody declared, and without which this installation cannot be imported."""
    own, library, renderers = (_installed(venv, name) for name in (Requirement(package).name, "verifiers", "renderers"))
    if not library:
        return []
    release = Version(library.version).release
    # Most `load_environment` packages set no upper bound, and so get a release that no longer has their API.
    older = ["verifiers<0.4"] if release >= (0, 4) and own and _has_only_load_environment(own) else []
    # verifiers up to 0.5.2 imports names that renderers 0.5 dropped.
    too_new = renderers and Version(renderers.version).release >= (0, 5)
    return [*older, "renderers<0.5"] if older or (too_new and release <= (0, 5, 2)) else []


def missing_python_bound(venv: Path) -> str:
    """What an old release asks of Python, if this installation's is too new: uv ignores a dependency's upper bound."""
    library = _installed(venv, "verifiers")
    # 0.3.1 declares the same bound, but works without it. 0.1.14 imports a name that Python 3.14 dropped.
    if not library or Version(library.version).release >= (0, 3, 1):
        return ""
    wanted = library.metadata.get("Requires-Python", "")
    (folder,) = venv.glob("lib/python*")
    return "" if folder.name.removeprefix("python").removesuffix("t") in SpecifierSet(wanted) else wanted


def _installed(venv: Path, name: str) -> importlib.metadata.Distribution | None:
    site = [str(folder) for folder in venv.glob("lib/python*/site-packages")]
    return next(iter(importlib.metadata.distributions(name=name, path=site)), None)


def _has_only_load_environment(package: importlib.metadata.Distribution) -> bool:
    if package.name == "verifiers":
        return False
    sources = [file.read_binary() for file in package.files or () if file.suffix == ".py"]
    defines = any(re.search(rb"^def load_environment\(", source, re.MULTILINE) for source in sources)
    return defines and not any(b"verifiers.v1" in source for source in sources)
