"""The files that make up a package's folder: their hash, and a copy of them to build from."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from rollproof.paths import home

LITTER = (
    *("__pycache__", "*.pyc", "*.egg-info", ".*_cache", ".hypothesis", ".coverage", ".ipynb_checkpoints"),
    *(".git", ".venv", ".tox", ".nox", ".rollproof", ".idea", ".vscode", ".DS_Store", ".*.swp"),
)
BUILD_OUTPUTS = ("build", "dist")


def is_litter(path: Path) -> bool:
    """Whether a tool left this file or folder behind, so that it says nothing about the package."""
    return (
        any(fnmatch(path.name, pattern) for pattern in LITTER)
        # Only beside a pyproject.toml: deeper down, `build` can be one of the package's own modules.
        or (path.name in BUILD_OUTPUTS and path.with_name("pyproject.toml").exists())
        or (path / "pyvenv.cfg").exists()
        or path == home()
    )


def files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if is_litter(path):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):  # a link upwards never ends
            yield from files(path)


def digest(file: Path) -> bytes:
    with file.open("rb") as content:
        return (b"x" if file.stat().st_mode & 0o100 else b"-") + hashlib.file_digest(content, "sha256").digest()


def content_hash(folder: Path) -> str:
    total = hashlib.sha256()
    for path in files(folder):
        total.update(os.fsencode(path.relative_to(folder)) + b"\0" + digest(path))
    return total.hexdigest()


def copy(folder: Path, destination: Path) -> None:
    for path in files(folder):
        target = destination / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
