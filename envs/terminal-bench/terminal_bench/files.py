"""A task's files: their hash, and an archive of them for a container."""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

_LITTER = {"__pycache__", ".DS_Store"}
_CANARY = re.compile(rb"canary guid|should never appear in training corpora", re.IGNORECASE)


def paths_in(folder: Path) -> Iterator[Path]:
    """Files, folders and links. Links are not followed."""
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.name not in _LITTER:
            yield path
            if not path.is_symlink():
                yield from paths_in(path)


def digest_of(paths: Iterable[Path], root: Path) -> str:
    total = hashlib.sha256()
    for path in paths:
        if path.is_file() and (not path.is_symlink() or path.resolve().is_relative_to(root)):
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest() + bytes([_is_executable(path)])
        elif path.is_symlink():
            content = os.fsencode(path.readlink())
        else:
            continue
        total.update(os.fsencode(path.relative_to(root)) + b"\0" + content)
    return total.hexdigest()


def has_canary(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_CANARY.search(file.read(2**20)))


def runnable(path: Path) -> tuple[bytes, bool]:
    """A file of `tests/` or `solution/`, and whether it is executable. Scripts lose what Windows adds to them."""
    content = path.read_bytes()
    bare = content.removeprefix(b"\xef\xbb\xbf")
    if not (path.suffix == ".sh" or bare.startswith(b"#!")):
        return content, _is_executable(path)
    # The first line decides: further down, a carriage return may be a script's data.
    return bare.replace(b"\r\n", b"\n") if bare.partition(b"\n")[0].endswith(b"\r") else bare, True


def archive(folder: Path, *, scripts: bool) -> bytes:
    """Owned by root and readable by all. With `scripts`, files are made `runnable`, and links become files."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path in paths_in(folder):
            entry, content = tarfile.TarInfo(path.relative_to(folder).as_posix()), b""
            if path.is_symlink() and not scripts:
                entry.type, entry.linkname = tarfile.SYMTYPE, str(path.readlink())
            elif path.is_dir():
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            else:
                content, executable = runnable(path) if scripts else (path.read_bytes(), _is_executable(path))
                entry.size, entry.mode = len(content), 0o755 if executable else 0o644
            entry.mtime = path.lstat().st_mtime
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)
