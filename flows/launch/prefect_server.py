"""The Prefect API for a command-line run: the team's if `PREFECT_API_URL` names one, else an embedded one."""

import contextlib
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from filelock import FileLock, Timeout

from rollproof.errors import RunError
from rollproof.paths import home
from rollproof.servers import Server, free_port

START_SECONDS = 180


@contextlib.contextmanager
def prefect_api(meanwhile: Callable[[], object]) -> Iterator[None]:
    """Enter this before Prefect is imported, since it reads its settings then. `meanwhile` runs as the server starts.

    Prefect's own temporary server is not used, because it outlives a run that is killed. Nor is that of `flows.serve`,
    which may stop in mid-run. They share a database, and an ephemeral server neither schedules nor marks runs late.
    """
    quieten()
    _link_to_served_mlflow()
    with contextlib.ExitStack() as stack:
        if os.environ.get("PREFECT_API_URL"):
            meanwhile()
        else:
            port, password = free_port(), f"rollproof:{secrets.token_hex(16)}"
            own = {"PREFECT_UI_ENABLED": "0", "PREFECT__SERVER_EPHEMERAL": "1"}
            with migration_lock():
                log = home() / "prefect" / "server.log"
                server = start(port, password, "prefect.server.api.server:create_app", own, log)
                stack.callback(server.stop)
                meanwhile()
                wait_for(server, port)
        stack.callback(flush)
        yield


def quieten() -> None:
    """A run reports its own progress. Prefect's logs still reach its UI."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


def migration_lock() -> FileLock:
    """Two servers must not migrate the database at once."""
    return FileLock(home() / "prefect" / "start.lock")


def served_lock() -> FileLock:
    """Held while `flows.serve` is up."""
    return FileLock(home() / "serve" / "serve.lock")


def served_file() -> Path:
    return home() / "serve" / "mlflow-ui.txt"


def start(port: int, password: str, app: str, variables: Mapping[str, str], log: Path) -> Server:
    """A server on this home's database, which this process and its children then use."""
    os.environ["PREFECT_HOME"] = str(home() / "prefect")
    server = start_app("The Prefect server", app, port, {"PREFECT_SERVER_API_AUTH_STRING": password, **variables}, log)
    os.environ |= {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "PREFECT_API_AUTH_STRING": password}
    os.environ["no_proxy"] = ",".join(
        filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"])
    )
    return server


def start_app(name: str, factory: str, port: int, variables: Mapping[str, str], log: Path) -> Server:
    command = [sys.executable, "-P", "-m", "uvicorn", "--factory", factory]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "error", "--lifespan", "on"]
    return Server(name, command, {**os.environ, **variables}, log)


def wait_for(server: Server, port: int) -> None:
    """uvicorn listens only once the application is ready."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        server.ensure_alive()
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise RunError(f"{server.name} did not start within {START_SECONDS} s. See {server.log}.")


def flush() -> None:
    """Task states and logs are sent from background queues."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        worker.drain_all(timeout=10)


def _link_to_served_mlflow() -> None:
    if served_file().exists() and not os.environ.get("MLFLOW_TRACKING_URI"):
        try:
            served_lock().acquire(blocking=False).lock.release()
        except Timeout:
            os.environ.setdefault("ROLLPROOF_MLFLOW_UI", served_file().read_text())
