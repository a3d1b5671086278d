"""The real flow, in this process so that faults can be planted in it: real Prefect, MLflow, environment and torch."""

import gc
import itertools

import pytest
from prefect.testing.utilities import prefect_test_harness
from transformers import AutoTokenizer

from flows.launch.compose import compose
from flows.smoke import smoke
from tests.command import TOY, Folder
from tests.tiny import tiny_model


@pytest.fixture(scope="session")
def prefect_server():
    with prefect_test_harness(server_startup_timeout=120):
        yield


@pytest.fixture(scope="session")
def tiny_folder(model_folder, tmp_path_factory):
    """A random Qwen3 with SmolLM2's tokenizer, about as sure of its next token as a real model is in prose."""
    tokenizer, folder = AutoTokenizer.from_pretrained(model_folder), tmp_path_factory.mktemp("tiny")
    model = tiny_model(vocab_size=len(tokenizer), tie_word_embeddings=False, num_hidden_layers=3)
    model.lm_head.weight.data *= 4
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def run_smoke(prefect_server, tiny_folder, tmp_path):
    """A small healthy run, without the audit. Returns its folder, with the Prefect state as `state`."""
    numbers = itertools.count()

    async def run(*overrides, model="tiny"):
        gc.collect()  # as the command line does between runs
        folder = Folder(tmp_path / f"run-{next(numbers)}")
        base = ["hardware=cpu", *TOY, "+env.args.turns=2", "train.steps=2", f"run.dir={folder.path}"]
        base += [f"model.name={tiny_folder}", "train.lr=1e-3"] if model == "tiny" else []
        folder.state = await smoke(compose([*base, *overrides]), return_state=True)
        if not (folder.path / "summary.json").exists():
            await folder.state.aresult()
        return folder

    return run
