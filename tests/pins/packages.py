"""A tiny package to pin."""

import subprocess
from pathlib import Path

from rollproof.config import EnvSettings
from rollproof.pins import Installation, Pin, resolve

PYPROJECT = """\
[project]
name = "tiny"
version = "1.0"
dependencies = {dependencies!r}

[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[tool.setuptools]
py-modules = ["tiny"]
"""


def write_package(folder: Path, *dependencies: str) -> Path:
    """With setuptools, since it leaves `build/` and an egg-info wherever it builds."""
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").write_text(PYPROJECT.format(dependencies=list(dependencies)))
    (folder / "tiny.py").write_text("VALUE = 1\n")
    return folder


def pin_of(folder: Path) -> Pin:
    return resolve(EnvSettings(entry="tiny:Tiny", path=str(folder)))


def value_in(installation: Installation) -> int:
    return int(subprocess.check_output([installation.python, "-I", "-c", "import envkit, tiny; print(tiny.VALUE)"]))


def snapshot(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
