"""The two users of the mirror: `rollproof upload`, and the process beside a run, which is this module's `main`."""

import contextlib
import math
import os
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from rollproof.errors import RunError
from rollproof.report.tracking.address import fit_to_show, server, store_name

if TYPE_CHECKING:
    from rollproof.report.tracking.mirror import Mirror

POLL_SECONDS = 5
RETRY_SECONDS = 2
"""For how long after its run's end a pass that failed is tried again."""
ORPHAN_SECONDS = 10


def upload(folder: Path) -> Mirror:
    """Bring MLflow up to date with the folder of a run that is over."""
    _configure(request_seconds=60)
    try:
        with _lock(folder).acquire(timeout=ORPHAN_SECONDS):
            mirror = _open(folder)
            mirror.update(alive=False)
    except Timeout:
        raise RunError("Another process is uploading it: the run itself, if it is still going.") from None
    except Exception as error:  # MLflow lets through the errors of each database and artifact store
        raise RunError(_explain(error)) from None
    return mirror


def main(folder: Path) -> int:
    """A byte on stdin says that the run is over, and the end of stdin that its process is. Problems go to stdout."""
    over, gone = threading.Event(), threading.Event()
    last_try = math.inf

    def watch() -> None:
        nonlocal last_try
        if not os.read(0, 1):
            gone.set()
        last_try = time.monotonic() + RETRY_SECONDS
        over.set()
        os.read(0, 1)
        time.sleep(ORPHAN_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    _configure(request_seconds=15)
    mirror = None
    with _lock(folder):
        while True:
            last = over.is_set()
            try:
                mirror = mirror or _open(folder)
                mirror.update(alive=not gone.is_set(), interrupted=(lambda: False) if last else over.is_set)
                if last:
                    return 0
            except Exception as error:
                mirror = None
                with contextlib.suppress(BrokenPipeError):
                    print(_explain(error), flush=True)
                if time.monotonic() > last_try:
                    return 1
                time.sleep(0.5)
            over.wait(POLL_SECONDS)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / "logs" / "upload.lock")


def _open(folder: Path) -> Mirror:
    from rollproof.report.tracking.mirror import Mirror  # after `_configure`, and while the run is being watched

    return Mirror(folder)


def _configure(request_seconds: int) -> None:
    """MLflow's own retries wait for minutes, and a whole pass can be repeated instead."""
    os.environ |= {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # its warnings quote the tracking URI
    }
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", str(request_seconds))


def _explain(error: BaseException) -> str:
    """In one line. A failed request hides its cause, such as a refused connection, under several wrappers."""
    cause: BaseException | None = error
    while server() and cause and not isinstance(cause, ConnectionError | TimeoutError):
        cause = cause.__cause__ or cause.__context__
    text = f"no answer from {store_name()} ({cause})" if server() and cause else str(error) or repr(error)
    return " ".join(fit_to_show(text).split())[:500]


if __name__ == "__main__":
    os._exit(main(Path(sys.argv[1])))  # MLflow's exit handlers would add to the run's wait
