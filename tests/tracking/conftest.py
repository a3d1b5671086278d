import os
from unittest import mock

import pytest


@pytest.fixture(autouse=True)
def variables():
    """An upload in this process sets MLflow's variables."""
    with mock.patch.dict(os.environ):
        os.environ.pop("ROLLPROOF_MLFLOW_UI", None)
        yield
