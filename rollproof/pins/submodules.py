"""The commit that a superproject records for a submodule, and whether its checkout agrees."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rollproof.errors import ConfigError
from rollproof.pins.commands import git, git_config
from rollproof.pins.content import is_litter
from rollproof.pins.repository import Repository, Revision


@dataclass(frozen=True)
class Submodule:
    superproject: Path
    location: str
    repository: Repository
    commit: str
    skipped: bool
    """`update = none`: a recursive clone leaves it out."""

    def pinned(self) -> Revision:
        return self.repository.at(self.commit)

    def head(self) -> str:
        return git(self.repository.root, "rev-parse", "HEAD")

    def changes(self) -> list[str]:
        """Edited and untracked files. Without a checkout, whatever is in its place."""
        root = self.repository.root
        if not self.repository.initialised:
            return [path.name for path in root.glob("*") if not is_litter(path)]
        status = git(root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
        changed = []
        for entry in status.split("\0")[:-1]:
            path = Path(entry[3:])
            if not (entry.startswith("??") and any(is_litter(root / part) for part in (path, *path.parents[:-1]))):
                changed.append(str(path))
        return changed

    def ensure_on_pin(self) -> None:
        root, location = self.repository.root, shlex.quote(self.location)
        outer, inner = (f"git -C {shlex.quote(str(folder))}" for folder in (self.superproject, root))
        restore, move = f"{outer} submodule update --init {location}", f"{outer} add {location}"
        as_it_is = "or run it as it is with env.rev=worktree"
        if self.repository.initialised and (head := self.head()) != self.commit:
            raise ConfigError(
                f"env.path: the submodule {root} is at {head[:12]}, but its superproject records {self.commit[:12]}. "
                f"Restore it with `{restore}`, {as_it_is}. To make that commit the pin: `{move}`"
            )
        if (changed := self.changes()) and self.repository.initialised:
            raise ConfigError(
                f"env.path: the submodule {root} has uncommitted changes, which would not be installed: "
                f"{', '.join(changed[:5])}{', …' if changed[5:] else ''}. Restore it with "
                f"`{inner} stash --include-untracked`, {as_it_is}"
            )
        if changed:
            raise ConfigError(
                f"env.path: the submodule {root} is not initialised, but holds files that would not be installed. "
                f"Move them away, then restore it with `{restore}`"
            )


def find(path: Path, offline: bool = False) -> Submodule | None:
    """The innermost submodule that holds `path`, whether or not it is initialised."""
    if is_installed(path):
        return None
    return next((found for folder in path.parents for found in in_index(folder, offline, path)), None)


def is_installed(path: Path) -> bool:
    """Such as the environments in rollproof's wheel. A repository that happens to be around them is not theirs."""
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def in_index(superproject: Path, offline: bool = False, holding: Path | None = None) -> Iterator[Submodule]:
    """As `git submodule update` reads them: `git add` is enough to move a pin."""
    if not ((superproject / ".gitmodules").is_file() and (superproject / ".git").exists()):
        return
    declared = git_config(superproject, "--file", ".gitmodules")
    for name, location in _locations(declared, superproject, holding):
        if link := re.match(r"160000 (\w+) (\d)\t", git(superproject, "ls-files", "--stage", "--", location)):
            if link[2] != "0":
                raise ConfigError(f"the submodule {superproject / location} has a merge conflict. Resolve it first")
            parent = Repository(superproject, _default_url(superproject), is_submodule=False, offline=offline)
            yield _submodule(parent, declared, name, link[1])


def in_commit(revision: Revision, holding: Path | None = None) -> Iterator[Submodule]:
    parent = revision.repository
    declared = git_config(parent.store, "--blob", f"{revision.commit}:.gitmodules", check=False)
    for name, location in _locations(declared, parent.root, holding):
        if link := re.match(r"160000 commit (\w+)", revision.git("ls-tree", revision.commit, "--", location)):
            yield _submodule(parent, declared, name, link[1])


def _default_url(root: Path) -> str:
    config = git_config(root)
    remote = config.get(f"branch.{git(root, 'branch', '--show-current')}.remote", "origin")
    return config.get(f"remote.{remote}.url", "")


def _locations(declared: dict[str, str], root: Path, holding: Path | None) -> Iterator[tuple[str, str]]:
    for key, location in declared.items():
        if key.endswith(".path") and (holding is None or holding.is_relative_to(root / location)):
            yield key.removesuffix(".path"), location


def _submodule(parent: Repository, declared: dict[str, str], name: str, commit: str) -> Submodule:
    settings = declared | (git_config(parent.root) if parent.initialised else {})
    if not (url := settings.get(f"{name}.url")):
        raise ConfigError(f"{parent.root / '.gitmodules'} lacks {name}.url")
    base = (parent.url or str(parent.root)).rstrip("/") + "/" if url.startswith(("./", "../")) else ""
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            base = re.sub(r"[^/:]+/$", "", base)  # not urljoin, which cannot read git@host:team/repo
    location = declared[f"{name}.path"]
    repository = Repository(parent.root / location, base + url, is_submodule=True, offline=parent.offline)
    return Submodule(parent.root, location, repository, commit, skipped=declared.get(f"{name}.update") == "none")
