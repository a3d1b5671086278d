"""The MLflow client for this home, or for `MLFLOW_TRACKING_URI`."""

import hashlib
import os
import tempfile
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from rollproof.keys import plain_name
from rollproof.report.terminal import printable
from rollproof.report.tracking.address import embedded_database, server, sqlite_uri

KEY_CHARS = 240


def connect(experiment: str) -> tuple[MlflowClient, str]:
    """The client, and the id of this experiment, which is made if it is new."""
    os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")  # or MLflow fetches a price list for the spans' models
    name = printable(experiment)[:KEY_CHARS].strip() or "rollproof"
    client = MlflowClient(server() or _embedded())
    if not (found := client.get_experiment_by_name(name)):
        artifacts = None if server() else embedded_database().with_name("artifacts").as_uri()
        try:
            return client, client.create_experiment(name, artifacts)
        except MlflowException:
            if not (found := client.get_experiment_by_name(name)):  # unless another run was just ahead
                raise
    return client, found.experiment_id


def key_for(name: str, separator: str = ".") -> str:
    """A key that MLflow accepts. One that is too long ends in a hash, so that it stays apart from others."""
    parts = name.split(separator)
    key = separator.join(map(plain_name, parts))
    shortened = len(key) > KEY_CHARS or len(key) < len(name)
    return f"{key[: KEY_CHARS - 9]}-{digest(name)[:8]}" if shortened else key


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def _embedded() -> str:
    """MLflow cannot open a database whose making was cut short, so it is made aside and moved into place."""
    database = embedded_database()
    with FileLock(database.with_name("create.lock")):
        if not database.exists():
            with tempfile.TemporaryDirectory(dir=database.parent) as aside:
                MlflowClient(sqlite_uri(draft := Path(aside) / database.name))
                draft.replace(database)
    return sqlite_uri(database)
