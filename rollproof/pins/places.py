"""Which files a path stands for: those in the work tree, or those of a commit."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from rollproof.errors import ConfigError
from rollproof.pins import submodules
from rollproof.pins.commands import git_config
from rollproof.pins.repository import Repository, Revision
from rollproof.pins.submodules import Submodule

WORKTREE = "worktree"


@dataclass(frozen=True)
class Place:
    folder: Path
    revision: Revision | None = None
    edited: Submodule | None = None
    """The submodule whose uncommitted changes go on top of `revision`."""

    def __str__(self) -> str:
        return f"{self.folder} at {self.revision.commit[:12]}" if self.revision else str(self.folder)

    def read(self, path: Path) -> str | None:
        if self.revision and not self.edited:
            text = self.revision.read(path)
        else:
            text = path.read_text("utf-8", "surrogateescape") if path.is_file() else None
        return text and text.removeprefix("\ufeff").rstrip("\n") + "\n"

    def parents(self) -> list[Path]:
        """The folders above it, within its repository."""
        root = self.revision.repository.root if self.revision else _root(self.folder)
        above = [] if submodules.is_installed(self.folder) else self.folder.parents
        return [folder for folder in above if root is None or folder.is_relative_to(root)]

    def glob(self, root: Path, pattern: str) -> list[Path]:
        if self.revision and not self.edited:
            return [folder for folder in self.revision.folders() if matches(folder, root, pattern)]
        return [root] if pattern == "." else sorted(root.glob(pattern))


def matches(folder: Path, root: Path, pattern: str) -> bool:
    if not folder.is_relative_to(root):
        return False
    path, wanted = folder.relative_to(root), PurePosixPath(pattern)
    return fnmatchcase(str(path), str(wanted)) and ("**" in pattern or len(path.parts) == len(wanted.parts))


def repository_of(path: Path, offline: bool = False) -> Repository:
    if submodule := submodules.find(path, offline):
        return submodule.repository
    if submodules.is_installed(path) or (root := _root(path)) is None:
        raise ConfigError(f"env.rev needs a git repository, and {path} is not part of one")
    return Repository(root, git_config(root).get("remote.origin.url", ""), is_submodule=False, offline=offline)


def _root(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


@dataclass(frozen=True)
class Locator:
    """Finds an environment's packages. Whatever is in the repository that `env.rev` moves, moves with it."""

    moved: Revision | None = None
    worktree: bool = False
    offline: bool = False

    def locate(self, path: Path) -> Place:
        if self.moved and path.is_relative_to(self.moved.repository.root) and not submodules.is_installed(path):
            return _within(self.moved, path)
        if (submodule := submodules.find(path, self.offline)) is None:
            return Place(path)
        if self.worktree and submodule.repository.initialised:
            return Place(path, Revision(submodule.repository, submodule.head()), edited=submodule)
        submodule.ensure_on_pin()
        return _within(submodule.pinned(), path)


def _within(revision: Revision, path: Path) -> Place:
    nested = next(submodules.in_commit(revision, path), None)
    return _within(nested.pinned(), path) if nested else Place(path, revision)
