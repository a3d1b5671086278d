"""What the default smoke costs, and how much of that is its checks."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from rollproof import audit
from rollproof.checks.catalogue import RUN_CHECKS

DEFAULT = ["hardware=cpu", "env=wikispeedia", "harness=rlm"]
WAIVED = [f"checks.waive.{name}=benchmark" for name in (*audit.NAMES, *RUN_CHECKS)]
TINY = ["warmup.steps=0", "train.steps=0", "train.tasks_per_step=1", "eval.tasks=1"]


def checks_overhead() -> float:
    """Wall time with every check over wall time with all waived. The order is ABBA, so that drift cancels."""
    seconds = {"with": 0.0, "without": 0.0}
    with tempfile.TemporaryDirectory() as home:
        _timed("first run in a new home", Path(home), [*TINY, *WAIVED])
        for side in ("with", "without", "without", "with"):
            seconds[side] += _timed(f"{side} checks", Path(home), WAIVED if side == "without" else [])
    return seconds["with"] / seconds["without"]


def _timed(label: str, home: Path, overrides: list[str]) -> float:
    folder, started, peak = Path(tempfile.mkdtemp(dir=home)), time.monotonic(), 0
    command = [sys.executable, "-m", "flows.smoke", *DEFAULT, *overrides, f"run.dir={folder}"]
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            command, env=os.environ | {"ROLLPROOF_HOME": str(home)}, stdout=log, stderr=subprocess.STDOUT
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(recursive=True)]))
            time.sleep(0.5)
        seconds = time.monotonic() - started
        if not (folder / "summary.json").exists():
            log.seek(0)
            raise SystemExit(log.read())
    metrics = json.loads((folder / "summary.json").read_text())["metrics"]
    stages = ", ".join(f"{name[5:]} {value:.1f}" for name, value in metrics.items() if name.startswith("time/"))
    print(f"{label}: {seconds:.1f} s, {peak / 1e9:.1f} GB in all processes ({stages})", flush=True)
    return seconds
