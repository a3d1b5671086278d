"""Fixtures import what they need themselves, so that the trainer's tests run on a bare GPU box."""

import gc
import itertools
import os
from pathlib import Path
from unittest.mock import AsyncMock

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


@pytest.fixture(scope="session")
def prefect_server():
    from prefect.testing.utilities import prefect_test_harness

    with prefect_test_harness(server_startup_timeout=120):
        yield


@pytest.fixture(scope="session")
def tiny_folder(model_folder, tmp_path_factory):
    """A random Qwen3 with SmolLM2's tokenizer, about as sure of its next token as a real model is in prose."""
    from transformers import AutoTokenizer

    from tests.tiny import tiny_model

    tokenizer, folder = AutoTokenizer.from_pretrained(model_folder), tmp_path_factory.mktemp("tiny")
    model = tiny_model(vocab_size=len(tokenizer), tie_word_embeddings=False, num_hidden_layers=3)
    model.lm_head.weight.data *= 4
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def untracked(monkeypatch):
    """No MLflow process beside a run: its start costs more than a small run does."""
    from rollproof.report.tracking.tracker import Tracker

    idle = AsyncMock()
    idle.finish.return_value = False, "Not tracked."
    monkeypatch.setattr(Tracker, "start", AsyncMock(return_value=idle))


@pytest.fixture
def run_smoke(prefect_server, tiny_folder, tmp_path, untracked):
    """A small healthy run without the audit, in this process so that faults can be planted in it.

    Returns its folder, with the Prefect state as `state`.
    """
    from flows.launch.compose import compose
    from flows.smoke import smoke
    from tests.command import TOY, Untracked

    numbers = itertools.count()

    async def run(*overrides, model="tiny"):
        gc.collect()  # as the command line does between runs
        folder = Untracked(tmp_path / f"run-{next(numbers)}")
        base = ["hardware=cpu", *TOY, "+env.args.turns=2", "train.steps=2", f"run.dir={folder.path}"]
        base += [f"model.name={tiny_folder}", "train.lr=1e-3"] if model == "tiny" else []
        folder.state = await smoke(compose([*base, *overrides]), return_state=True)
        if not (folder.path / "summary.json").exists():
            await folder.state.aresult()
        return folder

    return run
