"""Start the Prefect server and the MLflow UI, unless the environment names a team's."""

import contextlib
import os
import re
import secrets
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from filelock import Timeout

from flows.launch import prefect_server
from flows.launch.prefect_server import start_app, wait_for
from flows.serving.gate import TOKEN_VARIABLE
from rollproof.errors import ConfigError
from rollproof.paths import home
from rollproof.report.tracking import address
from rollproof.servers import Server, free_port

PREFECT_PORT, MLFLOW_PORT = 4200, 5000
SLOT_WAIT_SECONDS = 5


@dataclass
class Uis:
    links: dict[str, str] = field(default_factory=dict)
    """Those of our own servers hold the token."""
    servers: list[Server] = field(default_factory=list)


@contextlib.contextmanager
def open_uis(prefect_port: int | None, mlflow_port: int | None, meanwhile: Callable[[], object]) -> Iterator[Uis]:
    """Enter this before Prefect is imported. It points this process, and so its runs, at the servers."""
    uis, token, ports = Uis(), secrets.token_urlsafe(24), {}
    if not os.environ.get("PREFECT_API_URL"):
        ports["Prefect"] = _port(prefect_port, PREFECT_PORT, "--prefect-port", taken=mlflow_port)
    if not re.match("https?://|databricks", address.server() or ""):
        ports["MLflow"] = _port(mlflow_port, MLFLOW_PORT, "--mlflow-port", taken=ports.get("Prefect"))
    os.environ["ROLLPROOF_HOME"] = str(home())
    prefect_server.quieten()
    with contextlib.ExitStack() as stack:
        stack.enter_context(_only_server())
        with prefect_server.migration_lock():
            for name, port in ports.items():
                uis.servers.append(server := _STARTERS[name](port, token))
                stack.callback(server.stop)
                uis.links[name] = f"http://127.0.0.1:{port}/?token={token}"
            meanwhile()
            for server, port in zip(uis.servers, ports.values(), strict=True):
                wait_for(server, port)
        uis.links.setdefault("MLflow", os.environ.get("ROLLPROOF_MLFLOW_UI") or address.store_name())
        if not address.server():
            prefect_server.served_file().write_text(os.environ["ROLLPROOF_MLFLOW_UI"])
        stack.callback(prefect_server.flush)
        yield uis


@contextlib.contextmanager
def _only_server() -> Iterator[None]:
    """Two would each run the scheduler, and take the other's runs for leftovers."""
    lock = prefect_server.served_lock()
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise ConfigError(f"Another `rollproof serve` is using {home()}. Stop it, or set ROLLPROOF_HOME.") from None
    try:
        prefect_server.served_file().write_text("")
        yield
    finally:
        lock.release()


def _port(chosen: int | None, usual: int, flag: str, taken: int | None) -> int:
    if chosen == 0:
        return free_port()
    port = usual if chosen is None else chosen
    try:
        if port == taken:
            raise OSError("it is the other UI's")
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        if chosen is None:
            return free_port()
        raise ConfigError(f"{flag} {port} cannot be used: {error}. Choose another, or 0 for any.") from None
    return port


def _start_prefect(port: int, token: str) -> Server:
    own = {
        TOKEN_VARIABLE: token,
        "PREFECT_SERVER_UI_ENABLED": "true",
        "PREFECT_SERVER_UI_API_URL": "/api",  # so that it works through a tunnel from another port
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home() / "prefect" / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": str(SLOT_WAIT_SECONDS),
    }
    server = prefect_server.start(port, token, "flows.serving.gate:prefect_app", own, home() / "serve" / "prefect.log")
    os.environ["PREFECT_UI_URL"] = f"http://127.0.0.1:{port}"
    return server


def _start_mlflow(port: int, token: str) -> Server:
    own = {TOKEN_VARIABLE: token, "MLFLOW_ENABLE_AI_GATEWAY": "false", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    os.environ.setdefault("ROLLPROOF_MLFLOW_UI", f"http://127.0.0.1:{port}")
    return start_app("The MLflow UI", "flows.serving.gate:mlflow_app", port, own, home() / "serve" / "mlflow.log")


_STARTERS = {"Prefect": _start_prefect, "MLflow": _start_mlflow}
