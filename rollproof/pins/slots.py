"""The folders under `ROLLPROOF_HOME/pins`: installations, and mirrors of submodules that are not initialised."""

import fcntl
import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from rollproof.paths import home

RECEIPT = "installed.json"
_OURS = re.compile(r"[a-z]+-[0-9a-f]{20}|pruned-\w{8}")
"""A slot, or what an interrupted deletion left. The home may be a folder that already had a `pins`."""


@dataclass(frozen=True)
class Pruned:
    title: str
    size: int
    idle_days: float
    in_use: bool
    """If so, it was kept."""


def slot(kind: str, key: list[object]) -> Path:
    return home() / "pins" / f"{kind}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:20]}"


def hold(folder: Path) -> None:
    """Keep it from being pruned for as long as this process lives. The kernel lets go however the process dies."""
    lease = _lease(folder)
    fcntl.flock(lease, fcntl.LOCK_SH)
    os.utime(lease.fileno())


@cache
def _lease(folder: Path) -> IO[str]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return folder.with_suffix(".lease").open("a")


def prune(idle_days: float, dry_run: bool) -> Iterator[Pruned]:
    """Delete what no run is using, or has started to use in that many days. Lock files stay: runs wait on them."""
    for folder in sorted(each for each in home().glob("pins/*/") if _OURS.fullmatch(each.name)):
        lease = folder.with_suffix(".lease")
        idle = (time.time() - (lease if lease.exists() else folder).stat().st_mtime) / 86400
        if idle < idle_days:
            continue
        # A dry run must not create the lease, which would count as a use.
        with lease.open("a") if lease.exists() or not dry_run else tempfile.TemporaryFile("a") as held:
            try:
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield Pruned(_title(folder), 0, idle, in_use=True)
                continue
            size = sum(Path(parent, name).lstat().st_size for parent, _, names in os.walk(folder) for name in names)
            pruned = Pruned(_title(folder), size, idle, in_use=False)
            if not dry_run:  # moved first, so that an interrupted deletion leaves nothing that looks installed
                with tempfile.TemporaryDirectory(prefix="pruned-", dir=folder.parent) as trash:
                    folder.rename(Path(trash, folder.name))
        yield pruned


def _title(folder: Path) -> str:
    for path in folder.glob(f"*/{RECEIPT}"):
        receipt = json.loads(path.read_text())
        version = receipt["pin"].get("commit") or receipt["pin"].get("content_hash", "")
        return f"{receipt.get('name', folder.name)} {version[:12]}".strip()
    return "a mirror of a submodule" if folder.name.startswith("mirror-") else "an unfinished install"
