"""Containers carry their process's label, so that a later run can remove what a dead one left."""

import fcntl
import secrets
import subprocess
from pathlib import Path

from terminal_bench.runtime import SECONDS, Runtime, cache

LABEL = "rollproof.owner"


class Owner:
    """It is alive for as long as its file is locked, which the kernel ends however the process dies."""

    def __init__(self, runtime: Runtime) -> None:
        for file in cache().glob(f"*.{runtime.name}"):
            _sweep(runtime, file)
        name = secrets.token_hex(8)
        self.label = f"{LABEL}={name}"
        self._file = (draft := cache() / name).open("w")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        draft.rename(draft.with_suffix(f".{runtime.name}"))


def _sweep(runtime: Runtime, file: Path) -> None:
    def call(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([runtime.name, *arguments], capture_output=True, text=True, timeout=SECONDS)

    with file.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        for listing, removal in ((["ps", "--all"], runtime.remove), (["images"], ["rmi"])):
            found = call(*listing, "--quiet", f"--filter=label={LABEL}={file.stem}")
            if found.returncode or (found.stdout.split() and call(*removal, *found.stdout.split()).returncode):
                return  # the next run tries again
        file.unlink(missing_ok=True)
