"""What every run needs."""

import importlib.metadata
import os
import platform
import shutil
import tempfile
from pathlib import Path

import uv
from filelock import FileLock
from huggingface_hub import constants, try_to_load_from_cache
from packaging.requirements import Requirement

from rollproof.config import Settings
from rollproof.doctor.finding import Finding, UnusableError, output_of
from rollproof.paths import expand, home

SMOKE_MEMORY = 7.1e9
"""The default smoke's measured peak on a CPU."""
LITTLE_DISK, NO_DISK = 2e9, 1e8
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


async def python() -> Finding:
    for needed in map(Requirement, importlib.metadata.requires("rollproof") or []):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            version = importlib.metadata.version(needed.name)
            if not needed.specifier.contains(version, prereleases=True):
                raise UnusableError(f"{needed.name} is {version}, and rollproof needs {needed}")
    installer = (await output_of(uv.find_uv_bin(), "--version")).split(" (")[0]
    return Finding("ok", f"{platform.python_version()} on {platform.system()} {platform.machine()}, {installer}")


async def git() -> Finding:
    return Finding("ok", await output_of("git", "--version"))


async def memory() -> Finding:
    limits = [file.read_text().strip() for file in map(Path, _MEMORY_LIMITS) if file.exists()]  # a container's
    total = min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *map(int, filter(str.isdigit, limits))])
    if total < SMOKE_MEMORY:
        raise UnusableError(f"{total / 1e9:.1f} GB, and the default smoke takes {SMOKE_MEMORY / 1e9:.1f}")
    return Finding("ok", f"{total / 1e9:.1f} GB")


async def disk() -> Finding:
    free = shutil.disk_usage(nearest(home())).free
    detail = f"{free / 1e9:.1f} GB free for ROLLPROOF_HOME"
    if free < NO_DISK:
        raise UnusableError(detail)
    return Finding("warning" if free < LITTLE_DISK else "ok", detail)


async def folders() -> Finding:
    _write_to(home(), "ROLLPROOF_HOME")
    _write_to(Path(await output_of(uv.find_uv_bin(), "--color=never", "cache", "dir")).absolute(), "UV_CACHE_DIR")
    return Finding("ok", f"{home()} and uv's cache are writable")


async def model(settings: Settings) -> Finding:
    """The hub is not asked."""
    name = settings.model.name
    if expand(name).is_dir():
        return Finding("ok", f"{name} is a folder")
    weights = ("model.safetensors", "model.safetensors.index.json")
    if any(isinstance(try_to_load_from_cache(name, file, revision=settings.model.revision), str) for file in weights):
        return Finding("ok", f"{name} is in the Hugging Face cache")
    if constants.HF_HUB_OFFLINE:
        raise UnusableError(f"{name} is not in the cache, and HF_HUB_OFFLINE is set")
    _write_to(Path(constants.HF_HUB_CACHE).absolute(), "HF_HOME")
    return Finding("warning", f"{name} is not in the cache, so the first smoke downloads it")


def nearest(folder: Path) -> Path:
    """The folder, or where it would be made: the doctor leaves nothing behind."""
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))


def _write_to(folder: Path, variable: str) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=nearest(folder)) as trial, FileLock(Path(trial, "lock")):
            Path(trial, "link").symlink_to("lock")  # virtual environments and the model cache are made of links
    except OSError as error:
        advice = f"Set {variable} to a folder that you can write to."
        raise UnusableError(f"{folder} cannot be written: {error.strerror}", advice) from None
