"""Where rollproof finds what it ships, and where it keeps its state."""

import os
from pathlib import Path

from rollproof.errors import ConfigError

SETTINGS_BYTES = 2**20
_PACKAGE = Path(__file__).resolve().parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
"""The folder that holds the shipped `conf/` and `envs/`: inside the package in a wheel, beside it in a checkout."""


def expand(path: str | Path) -> Path:
    """As a shell does: `~nobody/x` stays as it is, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def ensure_small(file: Path) -> None:
    """For a file of settings. A data set that was named by mistake would take minutes to parse."""
    if file.stat().st_size > SETTINGS_BYTES:
        raise ConfigError(f"{file} is over {SETTINGS_BYTES >> 20} MiB, the limit for a file of settings.")


def home() -> Path:
    return expand(os.environ.get("ROLLPROOF_HOME") or ".rollproof").resolve()


def make_home() -> None:
    """It often lies in the user's repository, which must not take in runs and databases."""
    home().mkdir(parents=True, exist_ok=True)
    if home().name == ".rollproof":  # a folder that the user named may hold files of theirs
        (home() / ".gitignore").write_text("*\n")
