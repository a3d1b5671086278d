import pytest


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """An empty home, for tests that look at what is installed."""
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "a home"))
    return tmp_path / "a home"
