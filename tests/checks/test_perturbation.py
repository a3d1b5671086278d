"""The sync probe's claim: any one tensor that is left out shows."""

import pytest
import torch

from rollproof.models import Checkpoint
from rollproof.probes.perturbation import perturb
from rollproof.probes.sampling import PASSAGE, TEMPERATURE
from rollproof.probes.scoring import plain_logprobs
from tests.tiny import DEVICES, tiny_model


def gaps_by_skipped_tensor(model, prompt):
    """On the changed model's own samples, as the check measures it."""
    old = {name: parameter.detach().clone() for name, parameter in model.named_parameters()}
    change = perturb(model, prompt[:48], 0.24)
    torch.manual_seed(0)
    sampling = {"do_sample": True, "temperature": TEMPERATURE, "top_k": 0, "min_new_tokens": 48, "max_new_tokens": 48}
    ids = model.generate(torch.tensor([prompt], device=model.device), **sampling)[0].tolist()
    whole, gaps = plain_logprobs(model, ids, 48, TEMPERATURE), {}
    for name, parameter in model.named_parameters():
        new, parameter.data = parameter.data, old[name]
        gaps[name] = float((plain_logprobs(model, ids, 48, TEMPERATURE) - whole).abs().mean())
        parameter.data = new
    return change, gaps


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["llama", "qwen3", "phi3"])
def test_each_tensor_shows_when_skipped(kind, device):
    change, gaps = gaps_by_skipped_tensor(tiny_model(kind, device), list(range(3, 60)))
    assert change.each_tensor and change.shift >= 0.24
    assert {name: gap for name, gap in gaps.items() if gap <= 0.08} == {}


@pytest.mark.acceptance
def test_so_does_each_of_smollm2s(model_folder, renderer):
    change, gaps = gaps_by_skipped_tensor(
        Checkpoint(model_folder, "bfloat16", "cpu").load(), renderer.encode(PASSAGE)[-48:]
    )
    print(change, sorted(gaps.items(), key=lambda pair: pair[1])[:5])
    assert change.each_tensor and min(gaps.values()) > 0.08


def test_it_makes_no_such_claim_where_the_rescaling_does_not_cancel():
    model = tiny_model("gemma3_text", tie_word_embeddings=False)
    assert not perturb(model, list(range(3, 51)), 0.24).each_tensor
