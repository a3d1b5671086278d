"""A git repository's commits and their files, fetched if need be, without touching its work tree."""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from rollproof.errors import ConfigError, RunError
from rollproof.pins import commands, slots
from rollproof.pins.commands import git
from rollproof.redaction import without_credentials

BRANCHES = "+refs/heads/*:refs/remotes/origin/*"


class NotFetched(RunError):
    """An offline repository lacks what was asked of it."""


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str


@dataclass(frozen=True)
class Repository:
    root: Path
    """Its work tree, or where that would be."""
    url: str = field(repr=False)
    """As git needs it, so with any credentials. Empty if it has no remote."""
    is_submodule: bool
    offline: bool = False

    @property
    def initialised(self) -> bool:
        return (self.root / ".git").exists()

    @property
    def store(self) -> Path:
        """Where its commits are on this machine."""
        return self.root if self.initialised else slots.slot("mirror", [without_credentials(self.url)])

    def at(self, rev: str) -> Revision:
        if rev.startswith(("-", "+")) or ":" in rev or "*" in rev:  # git would read an option or a refspec
            raise ConfigError(f"{rev} is not a commit, tag or branch")
        if steps := re.fullmatch(r"([^~^]+)([~^].*)", rev):  # main~2 counts back from the commit that main gives
            rev = self.at(steps[1]).commit + steps[2]
        if not (self.initialised or self.offline):
            slots.hold(self.store)
        # Nobody pulls in a submodule, so its branches are as old as its clone.
        branch = rev.removeprefix("origin/")
        moves = self.is_submodule and rev != "HEAD" and self._known(f"refs/remotes/origin/{branch}")
        commit = self._read(rev)
        if (moves or not commit) and self.url and not self.offline:
            follows = moves and commit == moves and branch != "HEAD" and not self._known(f"refs/tags/{rev}")
            commit = self._fetch(rev, *([f"refs/heads/{branch}"] if follows else []))
        if not commit:
            error = NotFetched if self.offline else ConfigError
            raise error(without_credentials(f"{rev} is no commit, tag or branch of {self.url or self.root}"))
        return Revision(self, commit)

    def commits_between(self, good: str, bad: str) -> list[Commit]:
        first, last = self.at(good).commit, self.at(bad).commit
        if not self._leads_to(first, last):
            raise ConfigError(f"{good} is not an ancestor of {bad}. In a shallow clone, run `git fetch --unshallow`")
        options = ("--first-parent", "--ancestry-path", "--reverse", "--no-commit-header", "--format=%H %s")
        lines = git(self.store, "rev-list", *options, f"{first}..{last}").split("\n")
        return [Commit(*line.split(" ", 1)) for line in lines if line]

    def _known(self, rev: str) -> str:
        return git(self.store, "rev-parse", "--verify", "--quiet", f"{rev}^{{commit}}", check=False)

    def _leads_to(self, ancestor: str, commit: str) -> bool:
        return git(self.store, "merge-base", ancestor, commit, check=False) == ancestor

    def _read(self, rev: str) -> str:
        """As git reads it, but a submodule's branch is the remote's unless it has commits of its own."""
        local, remote = self._known(rev), "" if rev == "HEAD" else self._known(f"refs/remotes/origin/{rev}")
        is_branch = self.is_submodule and remote and local == self._known(f"refs/heads/{rev}")
        return remote if not local or (is_branch and self._was_on_remote(local, rev)) else local

    def _was_on_remote(self, commit: str, branch: str) -> bool:
        """Also before a forced push, which must not make a clone's old branch look like the user's own work."""
        remote = f"refs/remotes/origin/{branch}"
        fork = git(self.store, "merge-base", "--fork-point", remote, commit, check=False)
        return fork == commit or self._leads_to(commit, remote)

    def _fetch(self, rev: str, *required: str) -> str:
        """A branch that is `required` and gone from the remote is an error, or its last commit would pass for ever."""
        folder = Path(git(self.root, "rev-parse", "--absolute-git-dir")) if self.initialised else self.store
        purpose = f"fetch {rev} of {self.url}"
        remote = "origin" if self.initialised else self.url  # a mirror stores no URL, which may hold credentials
        fetch = ("git", "-C", self.store, "fetch", "--quiet", "--no-recurse-submodules", "--no-auto-gc", "--", remote)
        with FileLock(folder / "rollproof.lock"):  # git fails, rather than waits, when two fetches move one ref
            if not self.initialised:
                git(self.store, "init", "--quiet", "--bare")
            commands.run(purpose, *fetch, BRANCHES, *required)
            if commit := self._read(rev):
                return commit
            try:  # on no branch: a pull request's head, or what a shallow clone left out
                commands.run(purpose, *fetch, rev)
            except RunError:
                return ""
            return self._known("FETCH_HEAD")


@dataclass(frozen=True)
class Revision:
    """Its methods take and give paths in the repository's work tree, whatever is there now."""

    repository: Repository
    commit: str

    def relative(self, path: Path) -> str:
        return "/".join(path.relative_to(self.repository.root).parts)

    def git(self, *arguments: str | Path, check: bool = True) -> str:
        return git(self.repository.store, *arguments, check=check)

    def read(self, path: Path) -> str | None:
        name = f"{self.commit}:{self.relative(path)}"
        return self.git("cat-file", "blob", name) + "\n" if self.git("cat-file", "-t", name, check=False) else None

    def folders(self) -> list[Path]:
        names = self.git("ls-tree", "-r", "-d", "-z", "--name-only", self.commit).split("\0")[:-1]
        return [self.repository.root / name for name in names]

    def export(self, folder: Path, destination: Path) -> Path:
        """Check out one folder, and whatever its links lead to in the repository. Returns where it is now."""
        wanted, done = {destination.resolve() / self.relative(folder)}, set[Path]()
        while wanted:
            done.add(path := wanted.pop())
            name = str(path.relative_to(destination.resolve()))
            if self.git("ls-tree", self.commit, "--", name):
                with tempfile.TemporaryDirectory() as scratch:
                    restore = ("restore", "--overlay", "--no-recurse-submodules", "--ignore-skip-worktree-bits")
                    elsewhere = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": str(destination)}
                    git(self.repository.store, *restore, "--source", self.commit, "--", name, check=True, **elsewhere)
            targets = {link.resolve() for link in (path, *path.rglob("*")) if link.is_symlink() and not link.exists()}
            wanted |= {target for target in targets - done if target.is_relative_to(destination.resolve())}
        return destination / self.relative(folder)
