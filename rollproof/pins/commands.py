"""Running git and uv so that they never outlive the run."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rollproof import lifeline
from rollproof.errors import RunError
from rollproof.pins.pin import without_credentials

# Git sets these for its hooks. Passed on, they would aim our commands at the hook's repository.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


def variables() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    return kept | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}


def run(purpose: str, *command: str | Path) -> list[str]:
    """Return the lines that the command printed, or raise `RunError` with the last of them."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        with subprocess.Popen(
            [sys.executable, "-I", lifeline.__file__, *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=variables(),
            start_new_session=True,
        ) as process:
            process.wait()
        output.seek(0)
        lines = output.read().splitlines()
    if lines[-1:] != ["exit status 0"]:  # the lifeline's last line: its own status is always that of a kill
        raise RunError(without_credentials("\n".join([f"could not {purpose}:", *lines[-40:]])))
    return lines[:-1]
