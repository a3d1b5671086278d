"""Fixtures import what they need themselves, so that the trainer's tests run on a bare GPU box."""

import os
from pathlib import Path

import pytest

import flows  # noqa: F401  (turns telemetry off)

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Tests share one home, for its installs and databases, and never reach the user's own or a team's servers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROLLPROOF_HOME", str(folder := tmp_path_factory.mktemp("home")))
        for name in list(os.environ):
            if name.startswith(("PREFECT_API", "MLFLOW_TRACKING")):
                patch.delenv(name)
        yield folder


@pytest.fixture(scope="session")
def model_folder():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"]))


@pytest.fixture(scope="session")
def renderer(model_folder):
    """SmolLM2's own template, which knows no tools."""
    from tests.templates import renderer_for

    return renderer_for(model_folder, None)


@pytest.fixture(scope="session")
def qwen(model_folder):
    """Qwen3's template, which declares tools and strips earlier reasoning."""
    from tests.templates import renderer_for

    return renderer_for(model_folder, "qwen3")


@pytest.fixture(scope="session")
def toybox_python(home):
    from rollproof import pins
    from tests.scripted import TOYBOX

    return pins.install(pins.resolve(TOYBOX)).python


@pytest.fixture
async def toybox(toybox_python, tmp_path):
    from rollproof.envhost.client import Environment
    from tests.scripted import TOYBOX

    environment = Environment(TOYBOX, toybox_python, tmp_path / "environment.log")
    yield environment
    await environment.close()


@pytest.fixture
def play(toybox, renderer):
    """Plays one episode of the toybox, in its real process, with scripted replies."""
    import functools

    from tests.scripted import play

    return functools.partial(play, environment=toybox, renderer=renderer)
