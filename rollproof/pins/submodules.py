"""Reading a submodule's pin from its superproject, and checking out that commit somewhere else."""

import re
import shlex
import subprocess
from pathlib import Path

from rollproof.errors import ConfigError
from rollproof.pins import commands
from rollproof.pins.content import is_litter
from rollproof.pins.pin import Pin, without_credentials


def find(path: Path) -> Pin | None:
    """The pin of the innermost submodule that holds `path`, whether or not it is initialised."""
    for superproject in path.parents:
        if not ((superproject / ".gitmodules").is_file() and (superproject / ".git").exists()):
            continue
        declared = _config(superproject, "--file", ".gitmodules")
        for key, location in declared.items():
            root = superproject / location
            if key.endswith(".path") and path.is_relative_to(root) and (commit := _gitlink(superproject, location)):
                initialised = (root / ".git").exists()
                _ensure_on_pin(superproject, location, commit, initialised)
                return Pin(
                    "submodule",
                    commit=commit,
                    repository=_url(superproject, declared, key.removesuffix(".path") + ".url"),
                    subdirectory="/".join(path.relative_to(root).parts),
                    folder=root if initialised else None,
                )
    return None


def check_out(pin: Pin, destination: Path) -> None:
    """A real clone, not an archive: builds read their version from tags, and `export-ignore` would drop files."""
    purpose = f"fetch commit {pin.commit} of {pin.folder or pin.repository}"
    commands.run(purpose, "git", "init", "--quiet", destination)
    for arguments in (
        ("remote", "add", "--", "origin", pin.repository),
        ("fetch", "--quiet", "--tags", "--update-shallow", "--", pin.folder or "origin", pin.commit),
        ("checkout", "--quiet", "--detach", pin.commit),
        ("submodule", "--quiet", "update", "--init", "--recursive"),
    ):
        commands.run(purpose, "git", "-C", destination, *arguments)


def _git(folder: Path, *arguments: str) -> str:
    command = ["git", "--literal-pathspecs", "-C", str(folder), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape", env=commands.variables())
    if result.returncode:
        raise ConfigError(f"env.path: git cannot read {folder}: {without_credentials(result.stderr.strip())}")
    return result.stdout


def _config(folder: Path, *source: str) -> dict[str, str]:
    entries = (entry.partition("\n") for entry in _git(folder, "config", *source, "--list", "-z").split("\0"))
    return {key: value for key, _, value in entries}


def _gitlink(superproject: Path, location: str) -> str | None:
    """From the index, as `git submodule update` reads it: `git add` is enough to move a pin."""
    link = re.match(r"160000 (\w+) (\d)\t", _git(superproject, "ls-files", "--stage", "--", location))
    if link and link[2] != "0":
        raise ConfigError(f"env.path: the submodule {superproject / location} has a merge conflict. Resolve it first")
    return link[1] if link else None


def _url(superproject: Path, declared: dict[str, str], key: str) -> str:
    config = _config(superproject)
    url = config.get(key) or declared.get(key)
    if not url:
        raise ConfigError(f"env.path: {superproject / '.gitmodules'} lacks {key}")
    if not url.startswith(("./", "../")):
        return url
    branch = _git(superproject, "branch", "--show-current").strip()
    remote = config.get(f"branch.{branch}.remote", "origin")
    base = config.get(f"remote.{remote}.url", str(superproject)).rstrip("/") + "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            base = re.sub(r"[^/:]+/$", "", base)  # not urljoin, which cannot read git@host:team/repo
    return base + url


def _ensure_on_pin(superproject: Path, location: str, commit: str, initialised: bool) -> None:
    root = superproject / location
    outer, inner = (f"git -C {shlex.quote(str(folder))}" for folder in (superproject, root))
    restore, move = f"{outer} submodule update --init {shlex.quote(location)}", f"{outer} add {shlex.quote(location)}"
    if not initialised:
        if root.is_dir() and not all(map(is_litter, root.iterdir())):
            raise ConfigError(
                f"env.path: the submodule {root} is not initialised, but holds files that would not be installed. "
                f"Move them away, then restore it with `{restore}`"
            )
        return
    if (head := _git(root, "rev-parse", "HEAD").strip()) != commit:
        raise ConfigError(
            f"env.path: the submodule {root} is at {head[:12]}, but its superproject records {commit[:12]}. "
            f"Restore it with `{restore}`, or move the pin with `{move}`"
        )
    if changed := _changes(root):
        raise ConfigError(
            f"env.path: the submodule {root} has uncommitted changes, which would not be installed: "
            f"{', '.join(changed[:5])}{', …' if changed[5:] else ''}. Restore it with "
            f"`{inner} stash --include-untracked`, or commit them there and move the pin with `{move}`"
        )


def _changes(root: Path) -> list[str]:
    status = _git(root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    changed = []
    for entry in status.split("\0")[:-1]:
        path = Path(entry[3:])
        if not (entry.startswith("??") and any(is_litter(root / part) for part in (path, *path.parents[:-1]))):
            changed.append(str(path))
    return changed
