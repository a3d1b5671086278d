"""The GPUs that this process may use, as nvidia-smi lists them, and a machine-wide lock for each. Light to import."""

import contextlib
import fcntl
import logging
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from rollproof.errors import RunError

ANSWER_SECONDS = 15
HUNG_SECONDS = 60
"""After nvidia-smi has hung, it is not asked again for this long. A sweep would ask for each of its cells."""
_QUERY = ["nvidia-smi", "--query-gpu=uuid,memory.total,memory.free,name", "--format=csv,noheader,nounits"]
_ask_again_at = 0.0


@dataclass(frozen=True)
class Gpu:
    name: str
    """nvidia-smi's index."""
    uuid: str
    total: int | None = None
    free: int | None = None
    """Both in bytes. None where nvidia-smi gives none: for a MIG slice, or memory shared with the CPU."""
    model: str = ""


def visible_gpus() -> list[Gpu]:
    """In the order of `CUDA_VISIBLE_DEVICES`, which CUDA reads up to its first entry that names no GPU."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1") or not (listed := _listed()):
        return []
    if chosen is None:
        return listed
    visible: list[Gpu] = []
    for entry in map(str.strip, chosen.split(",")):
        named = [
            gpu for gpu in listed if gpu.name == entry or (entry.startswith("GPU-") and gpu.uuid.startswith(entry))
        ]
        named = [Gpu(entry, entry, model="MIG slice")] if entry.startswith("MIG-") else named
        if len(named) != 1 or named[0] in visible:
            break
        visible += named
    return visible


def try_lock(gpu: Gpu) -> contextlib.ExitStack | None:
    """None if another run has the GPU. The lock ends when the result is closed, or with this process.

    It is on a folder: any user can open another's, and systemd's cleaning of /tmp spares one that is locked.
    """
    # Not under TMPDIR, which schedulers set for each job.
    folder = Path(os.environ.get("ROLLPROOF_GPU_LOCKS") or "/tmp") / f"rollproof-{gpu.uuid.replace('/', '-')}"
    with contextlib.ExitStack() as held:
        try:
            with contextlib.suppress(FileExistsError):
                folder.mkdir(parents=True)
                folder.chmod(0o755)
            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        except OSError as error:
            raise RunError(f"GPU {gpu.name} cannot be locked: {error}. Name a folder in ROLLPROOF_GPU_LOCKS.") from None
        return held.pop_all()


def _listed() -> list[Gpu]:
    global _ask_again_at
    if time.monotonic() < _ask_again_at:
        return []
    try:
        # Not `subprocess.run`, which waits for what it has killed. A process that is stuck in the driver never ends.
        process = subprocess.Popen(_QUERY, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        lines = process.communicate(timeout=ANSWER_SECONDS)[0].decode(errors="replace").splitlines()
    except OSError:
        return []
    except subprocess.TimeoutExpired:
        process.kill()
        _ask_again_at = time.monotonic() + HUNG_SECONDS
        logging.getLogger(__name__).warning("nvidia-smi did not answer in %s s, so no GPU is seen.", ANSWER_SECONDS)
        return []
    return [_gpu(index, line) for index, line in enumerate(line for line in lines if line.startswith("GPU"))]


def _gpu(index: int, line: str) -> Gpu:
    uuid, total, free, model, *_ = [cell.strip() for cell in line.split(",", 3)] + [""] * 3
    return Gpu(str(index), uuid, _bytes(total), _bytes(free), model)


def _bytes(mebibytes: str) -> int | None:
    return int(mebibytes) << 20 if mebibytes.isdecimal() else None
