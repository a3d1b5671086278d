"""Which MLflow store is in use, and how people reach it."""

import os
import re
import shlex
from pathlib import Path

from rollproof.paths import home


def server() -> str | None:
    """The team's, if one is named. It may hold credentials."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def embedded_database() -> Path:
    return home() / "mlflow" / "mlflow.db"


def sqlite_uri(database: Path) -> str:
    return "sqlite:///" + str(database).replace("%", "%25").replace("?", "%3F")


def store_name() -> str:
    """The tracking URI, fit to be stored and shown."""
    uri = server()
    return without_credentials(uri).rstrip("/") if uri else sqlite_uri(embedded_database())


def without_credentials(text: str) -> str:
    """MLflow's errors quote the tracking URI."""
    if uri := server():
        address, _, query = uri.partition("?")
        if login := re.match(r"[^/]*//([^/].*@)", address):
            text = text.replace(login[1], "")
        if query:
            text = text.replace(f"?{query}", "")
    return text


def run_page(experiment_id: str, run_id: str) -> str | None:
    """None where no UI is known to be up, as with the embedded store."""
    ui = os.environ.get("ROLLPROOF_MLFLOW_UI") or store_name()
    return f"{ui.rstrip('/')}/#/experiments/{experiment_id}/runs/{run_id}" if re.match("https?://", ui) else None


def ui_command() -> str:
    return f"mlflow ui --backend-store-uri {shlex.quote(store_name())}"
