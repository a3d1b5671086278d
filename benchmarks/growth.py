"""Time and memory at the usual size, and at ten times that."""

import functools
import gc
import random
import shutil
import sys
from pathlib import Path
from unittest import mock

from benchmarks.commands import flow, measure, scratch, timed
from benchmarks.instant import instant_server
from benchmarks.rollouts import evaluate
from rollproof import pins
from rollproof.config import EnvSettings
from rollproof.episode import Episode
from rollproof.report.tracking.client import connect
from rollproof.report.tracking.upload import upload
from rollproof.report.viewer import write_report
from rollproof.store.batch import Stream
from rollproof.store.files import read_episodes
from rollproof.store.stored_run import StoredRun

EPISODES, DATA_FILES, AUDIT_TASKS = 1000, 100, 8


def time_growth() -> float:
    """The worst of the times at ten times the size, over ten times those at the usual size. Linear is at most 1."""
    flow("audit", "env=wikispeedia", "audit.tasks=1")  # so that the home's databases and the install are there
    usual, large = _seconds(1), _seconds(10)
    for name in usual:
        print(f"{name}: {usual[name]:.2f} s; at ten times the size {large[name]:.2f} s")
    return max(large[name] / usual[name] / 10 for name in usual)


def eval_memory_growth() -> float:
    """Peak memory of all processes for 100,000 eval episodes of one turn, over that for 10,000."""
    peaks = []
    with instant_server() as server:
        for episodes in (10_000, 100_000):
            measured, run = evaluate(server, episodes, "engine.native_tools=false")
            print(f"{run.stages()['eval']} episodes: {measured.seconds:.0f} s, {measured.peak_bytes / 1e6:.0f} MB")
            peaks.append(measured.peak_bytes)
    print(f"{(peaks[1] - peaks[0]) / 90_000:.0f} bytes for each further episode")
    return peaks[1] / peaks[0]


def _seconds(scale: int) -> dict[str, float]:
    """A command's start-up would hide how its work grows, so the work is also timed alone."""
    with instant_server() as server:
        commands = {"eval": evaluate(server, EPISODES * scale)}
    run, tasks = commands["eval"][1], AUDIT_TASKS * scale
    commands["audit"] = flow("audit", "env=wikispeedia", f"audit.tasks={tasks}", f"audit.draw={32 * tasks}")
    commands["replay"] = flow("replay", f"from={run.folder}")
    seconds = _install_seconds(DATA_FILES * scale)
    for name, (measured, done) in commands.items():
        if not (done.summary and done.summary["verdict"] == "pass"):
            raise SystemExit(measured.output)
        work = done.summary["metrics"]["time/audit" if name == "audit" else "time/rollouts"]
        seconds |= {f"{name}, the command": measured.seconds, f"{name}, its episodes": work}
    seeds = ",".join(map(str, range(scale)))
    dry_run = [sys.executable, "-m", "flows.smoke", "-m", f"run.seed={seeds}", "dry_run=true"]
    with mock.patch.dict("os.environ", ROLLPROOF_HOME=str(scratch())):
        connect("rollproof")  # makes the database
        seconds["MLflow upload"] = timed(lambda: upload(run.folder))[0]
    return seconds | {
        "dry run": measure(*dry_run).seconds,
        "report": timed(lambda: write_report(run))[0],
        **_store_seconds(run),
    }


def _store_seconds(run: StoredRun) -> dict[str, float]:
    """A file at a time, as an eval does."""
    gc.freeze()  # as each command does, so that the libraries' objects are not searched for garbage
    stream, reading, writing = Stream[Episode](scratch(), "eval", 0), 0.0, 0.0
    for file in run.files():
        seconds, stream.episodes = timed(functools.partial(read_episodes, file))
        reading, writing = reading + seconds, writing + timed(stream.save)[0]
    return {"store, read": reading, "store, write": writing}


def _install_seconds(files: int) -> dict[str, float]:
    """Of an environment with so many data files of 100 kB. Cold, uv's cache is empty too."""
    folder = shutil.copytree(Path(__file__).with_name("drill"), scratch() / "drill")
    for number in range(files):
        (folder / f"{number}.bin").write_bytes(random.randbytes(100_000))
    settings = EnvSettings(entry="drill:Drill", path=str(folder))
    with mock.patch.dict("os.environ", UV_CACHE_DIR=str(scratch())):
        return {f"install, {way}": timed(lambda: pins.install(pins.resolve(settings)))[0] for way in ("cold", "warm")}
