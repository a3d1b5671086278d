"""Putting a pin's files where they can be built.

Builds start from a copy at a new path. They leave nothing in the user's folder, and uv, which caches a build by its
path and notices few edits, has nothing stale to serve.
"""

import hashlib
import os
import shutil
from pathlib import Path

from rollproof.errors import RunError
from rollproof.pins import commands, content, submodules
from rollproof.pins.pin import Pin
from rollproof.pins.places import Place
from rollproof.pins.repository import Revision
from rollproof.redaction import without_credentials


def stage(pin: Pin, scratch: Path) -> Path:
    """Returns the package's folder, below its workspace's files."""
    assert pin.manifest
    manifest, place = pin.manifest, pin.manifest.place
    if pin.kind == "submodule":
        assert pin.revision
        tree = scratch / f"{pin.commit}{pin.content_hash}"  # shared by the packages of one commit
        if not tree.exists():
            _check_out(pin.revision, tree)
            _apply_changes(place, tree)
        package, staged_hash = tree / pin.subdirectory, changes_hash(place, tree)
    else:
        (exported := scratch / f"exported-{pin.name}").mkdir()
        package = scratch / f"folder-{pin.name}" / place.folder.relative_to(manifest.root)
        content.copy(folder_files(place, exported), package)
        staged_hash = content.content_hash(package) if package.exists() else ""
    if staged_hash != pin.content_hash:
        raise RunError(f"{pin.folder} changed after this run recorded its hash. Start the run again")
    if manifest.workspace and pin.kind == "folder":
        (workspace_root(pin, package) / "pyproject.toml").write_text(manifest.workspace, "utf-8")
    return package


def workspace_root(pin: Pin, package: Path) -> Path:
    assert pin.manifest and pin.folder
    return (package, *package.parents)[len(pin.folder.relative_to(pin.manifest.root).parts)]


def folder_files(place: Place, scratch: Path) -> Path:
    """Where a plain folder's files can be read."""
    if place.revision is None:
        return place.folder
    folder = place.revision.export(place.folder, scratch)
    for nested in submodules.in_commit(place.revision):
        if nested.repository.root.is_relative_to(place.folder) and not nested.skipped:
            _check_out(nested.pinned(), scratch / nested.location)
    return folder


def changes_hash(place: Place, tree: Path | None = None) -> str:
    """Of a submodule's uncommitted changes, as they are in its checkout or in `tree`. Empty if there are none."""
    if not (place.edited and (changes := place.edited.changes())):
        return ""
    total = hashlib.sha256(place.edited.head().encode())
    for name in changes:
        path = (tree or place.edited.repository.root) / name
        state = content.content_hash(path).encode() if path.is_dir() else content.digest(path) if path.exists() else b""
        total.update(os.fsencode(name) + b"\0" + state + b"\0")
    return total.hexdigest()


def _apply_changes(place: Place, tree: Path) -> None:
    if place.edited is None:
        return
    for name in place.edited.changes():
        source, target = place.edited.repository.root / name, tree / name
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(target)
        target.unlink(missing_ok=True)
        if source.is_dir():
            target.mkdir(parents=True)
            content.copy(source, target)
        elif source.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)


def _check_out(revision: Revision, destination: Path) -> None:
    """A real clone, not an archive: builds read their version from tags, and `export-ignore` would drop files."""
    repository, git = revision.repository, ("git", "-C", destination)
    purpose = f"check out commit {revision.commit} of {repository.root}"
    commands.git(Path(), "init", "--quiet", destination)
    commands.run(purpose, *git, "fetch", "--quiet", "--tags", "--update-shallow", repository.store, revision.commit)
    origin = ("-c", f"remote.origin.url={repository.url}")  # Git LFS downloads from there, with any credentials
    commands.run(purpose, *git, *origin, "checkout", "--quiet", "--detach", revision.commit)
    commands.git(destination, "remote", "add", "--", "origin", without_credentials(repository.url))
    for nested in submodules.in_commit(revision):
        if not nested.skipped:
            _check_out(nested.pinned(), destination / nested.location)
