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


def settings_of(folder: Path, **settings) -> EnvSettings:
    return EnvSettings(entry="tiny:Tiny", path=str(folder), **settings)


def pin_of(folder: Path, **settings) -> Pin:
    return resolve(settings_of(folder, **settings))


def value_in(installation: Installation, module: str = "tiny") -> int:
    code = f"import importlib.util, {module}; assert importlib.util.find_spec('envkit'); print({module}.VALUE)"
    return int(subprocess.check_output([installation.python, "-I", "-c", code]))


def snapshot(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def write_module(folder: Path, name: str, *dependencies: str, value: int = 1, more: str = "") -> Path:
    """With uv's own backend, which builds in milliseconds."""
    (folder / "src" / name).mkdir(parents=True, exist_ok=True)
    (folder / "src" / name / "__init__.py").write_text(f"VALUE = {value}\n")
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "1.0"\nrequires-python = ">=3.11"\n'
        f"dependencies = {list(dependencies)!r}\n{more}\n"
        '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    )
    return folder
