"""Running git and uv so that they never outlive the run."""

import os
import subprocess
import tempfile
from pathlib import Path

from rollproof import lifeline
from rollproof.errors import ConfigError, RunError
from rollproof.paths import home
from rollproof.redaction import without_credentials

# Git sets these for its hooks. Passed on, they would aim our commands at the hook's repository.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


def variables() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    # The home is often inside the user's repository, which must not stand in for a mirror that is not there yet.
    return kept | {
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_CEILING_DIRECTORIES": str(home() / "pins"),
    }


def run(purpose: str, *command: str | Path, error: type[Exception] = RunError) -> list[str]:
    """Return the lines that the command printed, or raise `error` with the last of them."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        with lifeline.start(command, variables(), output) as process:
            process.wait()
        output.seek(0)
        *lines, status = output.read().splitlines() or [""]
    if status != "exit status 0":  # the lifeline's last line: its own status is always that of a kill
        raise error(without_credentials("\n".join([f"could not {purpose}:", *lines[-40:], status])))
    return lines


def git(folder: Path, *arguments: str | Path, check: bool = True, **extra_variables: str) -> str:
    """For what is local and quick. Without `check`, a failure gives the empty string."""
    command = ["git", "--literal-pathspecs", "-C", folder, *arguments]
    result = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="surrogateescape", env=variables() | extra_variables
    )
    if result.returncode and check:
        raise ConfigError(f"git {arguments[0]} failed in {folder}: {without_credentials(result.stderr.strip())}")
    return "" if result.returncode else result.stdout.removesuffix("\n")


def git_config(folder: Path, *source: str, check: bool = True) -> dict[str, str]:
    entries = git(folder, "config", *source, "--list", "-z", check=check).split("\0")
    return {key: value for key, _, value in (entry.partition("\n") for entry in entries)}
