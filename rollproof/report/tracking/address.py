"""Which MLflow store is in use, and how people reach it."""

import os
import re
import shlex
from pathlib import Path

from rollproof.errors import ConfigError
from rollproof.paths import home
from rollproof.redaction import without_credentials


def server() -> str | None:
    """The team's, if one is named. It may hold credentials."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if "@" in uri.partition("?")[2]:  # a password could not be told from the query, and part of it would be shown
        raise ConfigError("MLFLOW_TRACKING_URI has an @ after a ?. Write a password's ? as %3F, a query's @ as %40.")
    return uri or None


def embedded_database() -> Path:
    return home() / "mlflow" / "mlflow.db"


def sqlite_uri(database: Path) -> str:
    return "sqlite:///" + str(database).replace("%", "%25").replace("?", "%3F")


def store_name() -> str:
    """The tracking URI, fit to be stored and shown."""
    uri = server()
    return fit_to_show(uri).rstrip("/") if uri else sqlite_uri(embedded_database())


def fit_to_show(text: str) -> str:
    """MLflow's errors quote the tracking URI, whose password may hold a slash, and whose query a token."""
    if uri := server():
        address, _, query = uri.partition("?")
        if login := re.match(r"[^/]*//([^/].*@)", address):
            text = text.replace(login[1], "")
        if query:
            text = text.replace(f"?{query}", "")
    return without_credentials(text)


def run_page(experiment_id: str, run_id: str) -> str | None:
    """None where no UI is known to be up, as with the embedded store."""
    ui = os.environ.get("ROLLPROOF_MLFLOW_UI") or store_name()
    return f"{ui.rstrip('/')}/#/experiments/{experiment_id}/runs/{run_id}" if re.match("https?://", ui) else None


def ui_command() -> str:
    return f"mlflow ui --backend-store-uri {shlex.quote(store_name())}"
