import os

import pytest

from tests.gpu.machine import Machine


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """With a stand-in nvidia-smi, and locks of its own."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("ROLLPROOF_GPU_LOCKS", str(tmp_path / "locks"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("rollproof.gpu.queue.POLL_SECONDS", 0.02)
    monkeypatch.setattr("rollproof.gpu.devices._ask_again_at", 0.0)
    (machine := Machine(tmp_path)).has()
    return machine
