"""Runs commands as users do, each in a process of its own, and measures them."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from rollproof import audit, load_run
from rollproof.checks.catalogue import RUN_CHECKS
from rollproof.paths import SHIPPED
from rollproof.store.stored_run import StoredRun

DRILL = ["env=alphabet-sort", "~env.args", "env.name=drill", "env.entry=drill:Drill"]
DRILL += [f"env.path='{SHIPPED / 'benchmarks' / 'drill'}'"]
WAIVED = [f"checks.waive.{name}=benchmark" for name in (*audit.NAMES, *RUN_CHECKS)]


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    """Resident, in all its processes."""
    output: str


def measure(*command: object, statuses: tuple[int, ...] = (0,), variables: Mapping[str, str] = {}) -> Measured:
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            list(map(str, command)), cwd=SHIPPED, env={**os.environ, **variables}, stdout=log, stderr=subprocess.STDOUT
        )
        while True:
            with contextlib.suppress(psutil.TimeoutExpired):
                status = process.wait(0.5)
                break
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
        seconds = time.monotonic() - started
        log.seek(0)
        output = log.read()
    if status not in statuses:
        raise SystemExit(f"{command} exited with {status}:\n{output}")
    return Measured(seconds, peak, output)


def flow(name: str, *overrides: str) -> tuple[Measured, StoredRun]:
    """Any verdict will do."""
    folder = scratch()
    command = [sys.executable, "-m", f"flows.{name}", *overrides, f"run.dir={folder}"]
    return measure(*command, *([] if name == "replay" else ["hardware=cpu"]), statuses=(0, 1, 3)), load_run(folder)


def timed[Result](work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def scratch() -> Path:
    """A new folder, which goes when the benchmarks end."""
    return Path(tempfile.mkdtemp(dir=os.environ["ROLLPROOF_HOME"]))


@functools.cache
def peer_python(*requirements: object, locked: bool = False) -> Path:
    """A peer's own environment. If `locked`, it gets the versions of torch and transformers that we have."""
    uv, venv = [sys.executable, "-m", "uv", "--quiet"], scratch()
    measure(*uv, "venv", "--no-project", "--python", sys.executable, venv)
    constraints = ["--constraints", SHIPPED / "requirements.lock"] if locked else []
    measure(*uv, "pip", "install", "--compile-bytecode", "--python", venv, *constraints, *requirements)
    return venv / "bin" / "python"
