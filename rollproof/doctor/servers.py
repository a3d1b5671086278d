"""Prefect and MLflow: the servers that the user's variables name, asked by their own clients, or the embedded ones."""

import contextlib
import importlib.metadata
import os
import re
import socket
import sqlite3
import tempfile
from pathlib import Path

from rollproof.doctor.finding import Finding, UnusableError, python_says
from rollproof.doctor.machine import nearest
from rollproof.paths import home

# Only an error's kind is printed: its message may quote the URL or a token.
_ASK = """
import re
try:
    {request}
except Exception as error:
    status = re.search(r"(?:error code |error ')([45]\\d\\d)", str(error))
    kind = getattr(error, "error_code", None) if error.__context__ is None else type(error.__context__).__name__
    print("failed:", f"HTTP {{status[1]}}" if status else kind or type(error).__name__)
"""
_PREFECT = "import prefect, asyncio; asyncio.run(prefect.get_client().read_flows(limit=1))"
_MLFLOW = "import mlflow; mlflow.MlflowClient().search_experiments(max_results=1)"
_NO_RETRIES = {"PREFECT_CLIENT_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}


async def prefect() -> Finding:
    if os.environ.get("PREFECT_API_URL"):
        return await _ask("PREFECT_API_URL", _PREFECT)
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname(), 5):
        return _embedded("prefect", "SQLite and a loopback port work")


async def mlflow() -> Finding:
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return await _ask("MLFLOW_TRACKING_URI", _MLFLOW)
    return _embedded("mlflow", "SQLite works")


async def _ask(variable: str, request: str) -> Finding:
    plain = re.fullmatch(r"([\w+]+://)(?:[^/?#]*@)?([^@?#;]*)(?:[?#;][^@]*)?", os.environ[variable])
    server = f"{variable}={plain[1]}{plain[2]}" if plain else variable
    if found := re.search(r"failed: .*", await python_says(_ASK.format(request=request), _NO_RETRIES)):
        raise UnusableError(f"{server} {found[0]}")
    return Finding("ok", f"{server} answers")


def _embedded(package: str, tried: str) -> Finding:
    try:
        with (
            tempfile.TemporaryDirectory(dir=nearest(home())) as folder,
            contextlib.closing(sqlite3.connect(Path(folder, "trial.db"))) as database,
        ):
            database.executescript("pragma journal_mode=wal; create table trial (value)")
    except OSError, sqlite3.Error:
        return Finding("missing", "no database can be made in ROLLPROOF_HOME", "Set it to a folder on a local disk.")
    return Finding("ok", f"embedded {importlib.metadata.version(package)}: {tried}")
