"""The Prefect API for a command-line run: the team's if `PREFECT_API_URL` names one, else an embedded one."""

import contextlib
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterator

from filelock import FileLock

from rollproof.errors import RunError
from rollproof.paths import home
from rollproof.servers import Server, free_port

START_SECONDS = 180


@contextlib.contextmanager
def prefect_api(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Enter this before Prefect is imported, since it reads its settings then. `meanwhile` runs as the server starts.

    Prefect's own temporary server is not used, because it outlives a run that is killed.
    """
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")  # its logs still reach its UI
    with contextlib.ExitStack() as stack:
        if os.environ.get("PREFECT_API_URL"):
            meanwhile()
        else:
            folder, port = home() / "prefect", free_port()
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "start.lock"):  # two servers must not migrate the database at once
                server = _start(port)
                stack.callback(server.stop)
                meanwhile()
                _wait(server, port)
        stack.callback(_flush)
        yield


def _start(port: int) -> Server:
    folder, password = home() / "prefect", f"rollproof:{secrets.token_hex(16)}"
    os.environ["PREFECT_HOME"] = str(folder)
    own = {"PREFECT_UI_ENABLED": "0", "PREFECT__SERVER_EPHEMERAL": "1", "PREFECT_SERVER_API_AUTH_STRING": password}
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error", "--lifespan", "on"]
    server = Server("The Prefect server", command, os.environ | own, folder / "server.log")
    os.environ |= {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_API_AUTH_STRING": password}
    os.environ["no_proxy"] = ",".join(
        filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"])
    )
    return server


def _wait(server: Server, port: int) -> None:
    """uvicorn listens only once the application is ready."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        server.ensure_alive()
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise RunError(f"The Prefect server did not start within {START_SECONDS} s. See {server.log}.")


def _flush() -> None:
    """Task states and logs are sent from background queues."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=10)
