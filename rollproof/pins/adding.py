"""`rollproof env add`: a submodule and its `conf/env` file. All is checked on a clone before anything is written."""

import contextlib
import itertools
import re
import shutil
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import yaml

from rollproof.errors import ConfigError
from rollproof.paths import expand
from rollproof.pins import commands, entries, submodules
from rollproof.pins.commands import git
from rollproof.pins.repository import Repository, Revision
from rollproof.redaction import without_credentials


@dataclass(frozen=True)
class Added:
    name: str
    entry: str
    commit: str
    submodule: Path
    reused: bool
    config: Path
    dropped_credentials: bool


def add(source: str, subdirectory: str, name: str | None, entry: str | None, taken: Collection[str]) -> Added:
    """Into the working directory's `envs/` and `conf/`. `taken` are the names that environments already have."""
    here, (url, rev), inner = Path.cwd(), split_source(source), PurePosixPath(subdirectory)
    if not (top := git(here, "rev-parse", "--show-toplevel", check=False)):
        raise ConfigError(f"{here} is not in a git repository, which a submodule needs. Run `git init` first")
    if inner.is_absolute() or ".." in inner.parts:
        raise ConfigError(f"--subdir {subdirectory} must be a folder inside the repository")
    stem = re.split("[/:]", _canonical(url))[-1]
    config = here / "conf" / "env" / f"{(name := name or inner.name or stem)}.yaml"
    if not re.fullmatch(r"[A-Za-z][\w.-]*", name, re.ASCII) or name.lower() in ("null", "true", "false"):
        raise ConfigError(f"{name!r} cannot be typed as env=NAME. Give a --name of letters, digits, - and _")
    if name in taken or config.exists():
        raise ConfigError(f"there is already an environment called {name}. Give another --name")
    stored = url if re.match(r"[\w+]*ssh://[^:/]*@", url) else without_credentials(url)  # ssh needs its user name
    known = (each for each in submodules.in_index(Path(top)) if _canonical(each.repository.url) == _canonical(url))
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as undo:
        if existing := next(known, None):
            revision, location = existing.pinned(), existing.repository.root
            if rev and existing.repository.at(rev).commit != existing.commit:
                raise ConfigError(
                    f"{location} already holds that repository, at {existing.commit[:12]}. Add this without @{rev}, "
                    f"then move the pin with `rollproof env bump {name} {rev}` or try it with env.rev={rev}"
                )
        else:
            location = _free_location(here / "envs", stem, name)
            commands.run(f"clone {url}", "git", "clone", "--quiet", "--", url, clone := Path(scratch, "clone"))
            revision = Repository(clone, url, is_submodule=True).at(rev or "HEAD")
        entry = _entry(revision, inner, entry, Path(scratch, "files"))
        _make_folder(config.parent, undo)
        undo.callback(config.unlink, missing_ok=True)
        path = (location / inner).relative_to(here) if location.is_relative_to(here) else location / inner
        config.write_text(yaml.safe_dump({"name": name, "entry": entry, "path": str(path)}, sort_keys=False))
        if not existing:
            _register(revision, stored, Path(top), location, undo)
        undo.pop_all()
    return Added(name, entry, revision.commit, location, bool(existing), config, stored != url)


def split_source(source: str) -> tuple[str, str]:
    """`URL[@REV]`. An @ before the path belongs to the user name. A local path is made absolute."""
    host = match[0] if (match := re.match(r"[\w+.-]+://[^/]*|[^/:]+:", source)) else ""
    path, rev = source.removeprefix(host), ""
    if "@" in path and (host or not expand(path).exists()):
        path, _, rev = path.rpartition("@")
    if not path:
        raise ConfigError(f"{without_credentials(source)!r} names no repository")
    return host + path if host else str(expand(path).resolve()), rev


def _canonical(url: str) -> str:
    """The same for a repository's ssh and https addresses."""
    bare = re.sub(r"^([\w+.-]+://)?([^/]*@)?", "", url).rstrip("/").removesuffix(".git").rstrip("/")
    return bare if "://" in url else bare.replace(":", "/", 1)


def _free_location(folder: Path, *names: str) -> Path:
    for name in names:
        if not (folder / name).exists():
            return folder / name
    raise ConfigError(f"{folder / names[-1]} already exists. Give another --name")


def _entry(revision: Revision, inner: PurePosixPath, given: str | None, scratch: Path) -> str:
    root = revision.repository.root
    files = map(PurePosixPath, revision.git("ls-tree", "-r", "-z", "--name-only", revision.commit).split("\0"))
    packages = [file.parent for file in files if file.name == "pyproject.toml"]
    others = ", ".join([str(package) for package in packages if package != inner][:20])
    hint = f" For --subdir, the repository has: {others}" if others else ""
    if inner not in packages:
        place = inner if inner.name else "the root"
        raise ConfigError(f"{place} has no pyproject.toml at {revision.commit[:12]}.{hint}")
    if given is not None:
        if not re.fullmatch(r"[\w.]+:\w+", given):
            raise ConfigError(f"--entry {given} must name a class as module:Class")
        return given
    scratch.mkdir()
    if len(found := entries.find(revision.export(root / inner, scratch))) != 1:
        raise ConfigError(
            f"it has several environments. Give one as --entry: {', '.join(found)}"
            if found
            else f"found no subclass of envkit.Environment in it. Name the class with --entry module:Class.{hint}"
        )
    return found[0]


def _make_folder(folder: Path, undo: contextlib.ExitStack) -> None:
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            try:
                each.mkdir()
            except OSError as error:
                raise ConfigError(f"cannot make the folder {each}: {error.strerror}") from None
            undo.callback(each.rmdir)


def _register(revision: Revision, url: str, top: Path, location: Path, undo: contextlib.ExitStack) -> None:
    """Make the clone a submodule, with a step in `undo` for each change."""
    clone, path = revision.repository.root, str(location.relative_to(top))
    commands.run(f"check out {revision.commit}", "git", "-C", clone, "checkout", "--quiet", "--detach", revision.commit)
    git(clone, "config", "remote.origin.url", url)
    modules, index, config = (
        top / git(top, "rev-parse", "--git-path", each) for each in ("modules", "index", "config")
    )
    # A removed submodule leaves its repository behind, under its name.
    name = next(name for n in itertools.count() if not (modules / (name := f"{path}-{n}" if n else path)).exists())
    for file in (top / ".gitmodules", index, config):
        undo.callback(_restore, file, file.read_bytes() if file.exists() else None)
    for folder in (location, modules / name):
        _make_folder(folder.parent, undo)
        undo.callback(shutil.rmtree, folder, ignore_errors=True)
    shutil.move(clone, location)
    git(top, "submodule", "--quiet", "add", "--name", name, "--", url, path)
    git(top, "submodule", "--quiet", "absorbgitdirs", "--", path)


def _restore(file: Path, before: bytes | None) -> None:
    if before is None:
        file.unlink(missing_ok=True)
    elif file.read_bytes() != before:
        file.write_bytes(before)
