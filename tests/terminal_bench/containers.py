"""What Podman holds for this run of the tests. Other runs on the machine have other owners."""

import subprocess
import time

from rollproof.paths import home
from terminal_bench.owners import LABEL

BASE = "localhost/rollproof-test-base:bookworm"
ARGS = {"runtime": "podman", "images": [["debian:bookworm-slim", BASE]]}
OVERRIDES = ["env=terminal-bench", "env.args.runtime=podman", f"env.args.images=[[debian:bookworm-slim,{BASE}]]"]


def podman(*arguments):
    return subprocess.run(["podman", *arguments], check=True, capture_output=True, text=True).stdout


def left(cache=None):
    """Containers and copies' images."""
    owners = [file.stem for file in (cache or home() / "cache").glob("terminal-bench/*.podman")]
    listing = f'--format={{{{.Names}}}} {{{{index .Labels "{LABEL}"}}}}'
    lines = podman("ps", "--all", listing) + podman("images", listing)
    return [line for line in lines.splitlines() if line.rpartition(" ")[2] in owners]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)
