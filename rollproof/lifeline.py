"""Run a command until this script's stdin closes, then end the command and everything it started.

The kernel closes the pipe however its owner dies, so this holds after SIGKILL too.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any

GRACE_SECONDS = 10


def start(
    command: Sequence[str | os.PathLike[str]], variables: Mapping[str, str], output: IO[Any]
) -> subprocess.Popen[bytes]:
    """The command ends when the returned process's stdin is closed. Its status is the last line of `output`."""
    return subprocess.Popen(
        [sys.executable, "-I", __file__, *command],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.STDOUT,
        env=variables,
        start_new_session=True,
    )


def main() -> None:
    child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    over = threading.Event()

    def watch(blocker: Callable[[], object]) -> None:
        blocker()
        over.set()

    for blocker in (child.wait, sys.stdin.buffer.read):
        threading.Thread(target=watch, args=[blocker], daemon=True).start()
    over.wait()
    os.killpg(0, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        print(f"exit status {child.wait(GRACE_SECONDS)}", flush=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main()
