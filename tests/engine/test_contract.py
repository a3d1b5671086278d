"""What every engine must do, on SmolLM2-135M. test_vllm_server.py runs these on its server too."""

import asyncio
import copy
from dataclasses import replace
from statistics import fmean

import pytest
import pytest_asyncio
import torch

from flows.launch.compose import compose
from rollproof.engine.embedded import EmbeddedEngine
from rollproof.engine.interface import PromptTooLongError, Request
from rollproof.episode import Message
from rollproof.hub import fetch_checkpoint
from rollproof.models import Checkpoint
from tests.tiny import plain_logprobs

pytestmark = pytest.mark.asyncio(loop_scope="module")
WINDOW, GAP = 256, 0.08


@pytest.fixture(scope="module")
def checkpoint(model_folder, tmp_path_factory):
    """It asks for sampling that no request does."""
    folder = tmp_path_factory.mktemp("model")
    for file in model_folder.iterdir():
        if file.name != "generation_config.json":
            (folder / file.name).symlink_to(file)
    (folder / "generation_config.json").write_text('{"do_sample": true, "repetition_penalty": 5.0, "top_k": 2}')
    return fetch_checkpoint(compose(["hardware=cpu", f"model.name={folder}"]))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def engine(checkpoint, renderer):
    started = EmbeddedEngine(checkpoint.load(), renderer.decode, 8, WINDOW)
    yield started
    await started.close()


@pytest.fixture(scope="module")
def reference(model_folder):
    return Checkpoint(model_folder, "float32", "cpu").load().requires_grad_(False)


@pytest.fixture
def ask(renderer):
    def request(text, **changes):
        prompt = renderer.prompt([Message("user", text)], [], None).ids
        return replace(Request(prompt, 24, 0.7, 0, renderer.stop_ids), **changes)

    return request


def gap(model, request, reply, temperature=None):
    expected = plain_logprobs(model, request.prompt_ids, reply.ids, temperature or request.temperature)
    return float((expected - torch.tensor(reply.logprobs)).abs().mean())


async def test_logprobs_are_of_the_whole_distribution_after_temperature(engine, reference, ask):
    requests = [ask("Tell a story about a fox.", seed=seed, temperature=0.5) for seed in range(4)]
    pairs = list(zip(requests, await asyncio.gather(*map(engine.sample, requests)), strict=True))
    assert fmean(gap(reference, *pair) for pair in pairs) < GAP
    assert fmean(gap(reference, *pair, temperature=1.0) for pair in pairs) > 2 * GAP
    assert len({tuple(reply.ids) for _, reply in pairs}) > 1


async def test_a_second_turn_extends_the_first(engine, reference, ask, renderer):
    first = ask("Tell a story about a fox.")
    more = renderer.encode("<|im_end|>\n<|im_start|>user\nNow about a hen.<|im_end|>\n<|im_start|>assistant\n")
    second = replace(first, prompt_ids=first.prompt_ids + (await engine.sample(first)).ids + more)
    assert gap(reference, second, await engine.sample(second)) < GAP


async def test_a_seed_fixes_the_reply(engine, ask):
    request = ask("Name a colour.", max_tokens=4, temperature=1.0, seed=7)
    await engine.sample(request)  # the two that are compared then both come from the cache
    assert (await engine.sample(request)).ids == (await engine.sample(request)).ids


async def test_a_sampled_stop_id_is_returned_and_none_is_invented(engine, ask, renderer):
    request = ask("What is the capital of France?", temperature=0.0, max_tokens=64)
    whole = await engine.sample(request)
    assert (whole.finish, whole.ids[-1], len(whole.logprobs)) == ("stop", renderer.end_of_turn, len(whole.ids))
    assert (await engine.sample(replace(request, max_tokens=len(whole.ids)))).finish == "stop"
    cut = await engine.sample(replace(request, max_tokens=3))
    assert (cut.finish, cut.ids) == ("length", whole.ids[:3])
    stopped = await engine.sample(replace(request, stop_strings=("of France",)))
    assert (stopped.finish, renderer.decode(stopped.ids)) == ("stop", "The capital of France")


async def test_eval_mode_gives_the_same_reply_as_text_with_its_length(engine, ask, renderer):
    request = ask("What is the capital of France?", temperature=0.0, max_tokens=64)
    ids, text = (await engine.sample(request)).ids, await engine.complete(request)
    assert (text.text, text.token_count, text.finish) == (renderer.decode(ids[:-1]), len(ids), "stop")
    assert (await engine.complete(replace(request, stop_strings=("of France",)))).text == "The capital of France"
    assert (await engine.complete(replace(request, max_tokens=2))).finish == "length"


async def test_the_window_cuts_a_reply_or_refuses_a_prompt(engine):
    request = Request([1000] * (WINDOW - 3), 24, 0.7, 0, frozenset())
    cut = await engine.sample(request)
    assert (len(cut.ids), cut.finish) == (3, "length")
    with pytest.raises(PromptTooLongError):
        await engine.sample(replace(request, prompt_ids=[1000] * WINDOW))


async def test_new_weights_take_effect_on_a_prompt_that_was_cached(engine, reference, ask):
    request = ask("Tell a story about a fox, a hen and a farmer. " * 12)
    await engine.sample(request)
    changed = copy.deepcopy(reference)
    torch.manual_seed(0)
    for parameter in changed.parameters():
        parameter += 0.1 * parameter.std() * torch.randn_like(parameter)
    changed = changed.bfloat16()
    try:
        await engine.load_weights(changed.state_dict())
        reply = await engine.sample(request)
    finally:
        await engine.load_weights(reference.state_dict())
    exact = copy.deepcopy(reference)
    exact.load_state_dict(changed.state_dict())
    assert gap(exact, request, reply) < GAP
    assert gap(reference, request, reply) > 2 * GAP
