"""What is refused before any server starts."""

import socket
import subprocess

import pytest

from flows.serving.schedules import sweep_schedules
from rollproof.errors import ConfigError
from tests.serve.served import Served, write


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        process = Served(tmp_path).command("--prefect-port=0", "--mlflow-port", port, stderr=subprocess.STDOUT)
        output = process.communicate()[0]
    assert process.returncode == 2 and f"--mlflow-port {port} cannot be used" in output


def test_a_shipped_schedule_starts_off_and_the_users_own_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, "sweep/mine", "cron: 0 3 * * 1")
    assert {one.sweep: one.after([]).active for one in sweep_schedules([])} == {"mine": True, "nightly": False}
    assert all(one.after([]).active for one in sweep_schedules(["nightly"]))
    with pytest.raises(ConfigError, match="quick is not a sweep with a cron"):
        sweep_schedules(["quick"])
    write(tmp_path, "sweep/mine", "cron: 0 25 * * 1")
    with pytest.raises(ConfigError, match="The cron of sweep=mine"):
        sweep_schedules([])
