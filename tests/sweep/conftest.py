import os
from unittest import mock

import pytest

from tests.api_server import api_server
from tests.sweep.quiz import Model, Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    model = Model()
    with api_server(model) as server, mock.patch.dict(os.environ):
        monkeypatch.chdir(tmp_path)
        yield Project(tmp_path, server.url, model)


@pytest.fixture
def no_mirror(monkeypatch):
    """Each run's own copy in MLflow costs a process that imports it, which is most of a small eval's time.

    Sweeps and baselines are still in the real store. test_command.py and test_ray.py keep the mirror.
    """
    tracker = mock.Mock(finish=mock.AsyncMock(return_value=(False, "")))
    monkeypatch.setattr("rollproof.run.Tracker.start", mock.AsyncMock(return_value=tracker))
