"""The `harbor` package is the reference for task folders and ATIF. Only its models are installed, apart."""

import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from rollproof.paths import SHIPPED

HARBOR = "harbor==0.32.0"
# All that `harbor.models.task` and `harbor.models.trajectories` import. The rest of its dependencies run agents.
NEEDS = ("pathspec>=1.0.3", "pydantic>=2.14", "shortuuid>=1.0.13", "toml>=0.10.2")
FOLDER = SHIPPED / ".rollproof" / "harbor"


def install(venv):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--no-project", "--python", sys.executable, venv], check=True)
    subprocess.run([*uv, "pip", "install", "--python", venv, *NEEDS], check=True)
    subprocess.run([*uv, "pip", "install", "--python", venv, "--no-deps", HARBOR], check=True)


@pytest.fixture(scope="session")
def harbor_python():
    """An interpreter that can import harbor's models. Made once, and again when this file changes."""
    python, receipt, recipe = FOLDER / "venv/bin/python", FOLDER / "recipe.txt", Path(__file__).read_text()
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / "lock"):
        if not (python.exists() and receipt.exists() and receipt.read_text() == recipe):
            receipt.unlink(missing_ok=True)
            install(FOLDER / "venv")
            receipt.write_text(recipe)
    return python
