"""Real git repositories and submodules in temporary folders."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from rollproof.pins import commands, content

OPTIONS = ("user.name=Test", "user.email=test@example.invalid", "commit.gpgsign=false", "protocol.file.allow=always")


def git(folder: Path, *arguments: str | Path) -> str:
    command = ["git", "-C", folder, *(part for option in OPTIONS for part in ("-c", option)), *arguments]
    return subprocess.check_output(command, text=True, env=commands.variables()).strip()


def commit_all(repository: Path) -> str:
    git(repository, "add", "--all")
    git(repository, "commit", "--quiet", "--message", "Change")
    return git(repository, "rev-parse", "HEAD")


def repository(folder: Path) -> str:
    """Make the folder a repository on the branch main, and return its first commit."""
    git(folder, "init", "--quiet", "--initial-branch=main")
    return commit_all(folder)


@dataclass(frozen=True)
class Superproject:
    root: Path
    upstream: Path
    """The repository that the submodule was cloned from."""
    submodule: Path
    package: Path
    """What to give as `env.path`."""
    commit: str


def superproject(folder: Path, package: Path, subdirectory: str = "", initialised: bool = True) -> Superproject:
    """Commit a copy of `package` to a new repository, and make that the submodule `envs/pinned` of another."""
    upstream, root = folder / "upstream", folder / "superproject"
    content.copy(package, upstream / subdirectory)
    commit = repository(upstream)
    git(folder, "init", "--quiet", root)
    git(root, "submodule", "--quiet", "add", "../upstream", "envs/pinned")
    commit_all(root)
    if not initialised:
        git(folder, "clone", "--quiet", root, root := folder / "clone")
    return Superproject(root, upstream, root / "envs/pinned", root / "envs/pinned" / subdirectory, commit)
