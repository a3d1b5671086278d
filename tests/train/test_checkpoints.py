"""Checkpoints, as other programs read them."""

import resource

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from rollproof.checkpoints import Checkpoints
from rollproof.config import TrainSettings
from rollproof.models import Checkpoint
from rollproof.train import state
from rollproof.train.trainer import Trainer
from tests.tiny import DEVICES, plain_logprobs, tiny_model
from tests.train.batches import MIXTURE, TEMPERATURE, batch


def saver(folder, model=None, device="cpu", dtype="float32", **settings):
    if not (folder / "base").exists():
        (model or tiny_model()).save_pretrained(folder / "base")
    base, settings = Checkpoint(folder / "base", dtype, device), TrainSettings(**settings)
    trainer = Trainer(base.load(), micro_batch_tokens=64, lora_rank=settings.lora_rank, embeddings=settings.embeddings)
    return trainer, Checkpoints(folder, settings, trainer, base)


def saved(folder):
    return {each.name: (each / "optimiser").exists() for each in (folder / "checkpoints").iterdir()}


@pytest.mark.parametrize("settings", [{"embeddings": True}, {"lora_rank": 4}])
@pytest.mark.parametrize("kind, changes", [("qwen3", {"tie_word_embeddings": True}), ("qwen3_moe", MIXTURE)])
def test_transformers_and_peft_load_the_trained_policy(kind, changes, settings, tmp_path):
    trainer, checkpoints = saver(tmp_path, tiny_model(kind, **changes), steps=1, **settings)
    trainer.imitate(batch(), 0.01)
    trainer.measure(episodes := batch(), TEMPERATURE)
    folder, tokens = checkpoints.save_if_due(1), episodes[0].tokens[0]
    # The names of the family's published files, which vLLM reads: a tensor for each expert, and a tied head once.
    assert load_file(folder / "model.safetensors").keys() == load_file(tmp_path / "base/model.safetensors").keys()
    models = [AutoModelForCausalLM.from_pretrained(folder)]
    if "lora_rank" in settings:
        models.append(
            PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tmp_path / "base"), folder / "adapter")
        )
    for model in models:
        loaded = plain_logprobs(model, tokens.prompt_ids, tokens.sampled_ids, TEMPERATURE)
        assert loaded.tolist() == pytest.approx(tokens.trainer_logprobs, abs=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("lora_rank", [None, 4])
def test_a_restored_trainer_goes_on_as_the_first_does(lora_rank, device, tmp_path, monkeypatch):
    monkeypatch.setattr(state, "FILE_BYTES", 50_000)
    options = {"device": device, "dtype": "bfloat16", "lora_rank": lora_rank, "checkpoint_steps": 1}
    first, checkpoints = saver(tmp_path, **options)
    first.imitate(batch(), 1e-3)
    assert len(list((checkpoints.save_if_due(1) / "optimiser").iterdir())) > 1
    second, checkpoints = saver(tmp_path, **options)
    assert (checkpoints.restore(at_most=0), checkpoints.restore(at_most=3)) == (None, 1)
    for trainer in (first, second):
        trainer.imitate(batch()[:3], 1e-3)
    exactly = {"rtol": 0, "atol": 0} if device == "cpu" else {}
    torch.testing.assert_close(first.weights(), second.weights(), **exactly)


def test_the_newest_are_kept_and_so_is_the_last_state(tmp_path):
    _, checkpoints = saver(tmp_path, steps=7, checkpoint_steps=2, checkpoints_kept=1)
    assert [step for step in range(8) if checkpoints.save_if_due(step)] == [2, 4, 6, 7]
    assert saved(tmp_path) == {"step-00006": True, "step-00007": False}


def test_by_default_the_state_is_saved_once_the_updates_took_five_minutes(tmp_path):
    _, checkpoints = saver(tmp_path, steps=5)
    for step in range(1, 6):
        checkpoints.unsaved_seconds += 110
        checkpoints.save_if_due(step)
    assert saved(tmp_path) == {"step-00003": True, "step-00005": False}


def test_a_write_that_fails_leaves_the_earlier_checkpoint_and_nothing_else(tmp_path):
    trainer, checkpoints = saver(tmp_path, checkpoint_steps=1, checkpoints_kept=1)
    trainer.imitate(batch(), 1e-3)
    room = (checkpoints.save_if_due(1) / "model.safetensors").stat().st_size  # for the model, but not for the state
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(Exception, match="File too large"):
            checkpoints.save_if_due(2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved(tmp_path) == {"step-00001": True}
