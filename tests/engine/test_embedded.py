"""What is particular to the embedded engine: batching and the KV cache. This needs only torch and transformers."""

import asyncio
import random

import pytest
import torch

from rollproof.engine.embedded import EmbeddedEngine, families, scheduler
from rollproof.engine.interface import Request
from rollproof.errors import ConfigError, RunError
from tests.tiny import DEVICES, VOCABULARY, plain_logprobs, tiny_model


def engine_for(model, slots=8):
    return EmbeddedEngine(model, str, slots, 1024)


def request(prompt, max_tokens=6, seed=0, temperature=0.7):
    return Request(list(prompt), max_tokens, temperature, seed, frozenset())


def sample_all(engine, requests):
    async def run():
        return await asyncio.gather(*map(engine.sample, requests))

    return asyncio.run(run())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-3), (torch.bfloat16, 0.15)])
@pytest.mark.parametrize("worthwhile", [1, 10**6])
@pytest.mark.parametrize("kind, slots", [("qwen3", 3), ("llama", 16), ("granite", 7)])
def test_every_logprob_matches_a_plain_forward_however_episodes_interleave(
    kind, slots, worthwhile, dtype, tolerance, device, monkeypatch
):
    monkeypatch.setattr(scheduler, "STEP_TOKENS", 50)
    monkeypatch.setattr(families, "WORTHWHILE_KEYS", worthwhile)
    engine, reference = engine_for(tiny_model(kind, device, dtype), slots), tiny_model(kind, device, dtype)
    rng = random.Random(0)
    prompts = [[1] * 20 + rng.choices(range(VOCABULARY), k=length) for length in (0, 3, 40, 300)]

    async def converse(seed):
        rng, ids = random.Random(seed), prompts[seed % 4]
        for _ in range(3):
            reply = await engine.sample(request(ids, rng.randint(1, 9), seed))
            assert reply.logprobs == pytest.approx(
                plain_logprobs(reference, ids, reply.ids, 0.7).tolist(), abs=tolerance
            )
            ids = (ids + reply.ids)[: rng.choice([None, None, 10])] + rng.choices(
                range(VOCABULARY), k=rng.randint(0, 30)
            )

    async def run():
        await asyncio.gather(*map(converse, range(12)))

    asyncio.run(run())


def test_families_of_unequal_size_among_idle_slots_attend_as_each_would_alone():
    held = {slot: [slot % 3 > 0] * 400 + [slot] * (slot + 1) for slot in (0, 1, 2, 4, 5, 6, 7, 8)}
    states = torch.randn(2, VOCABULARY, 420, 2, 16, generator=torch.manual_seed(0))
    ids = torch.tensor([(held.get(slot, []) + [9] * 420)[:420] for slot in range(9)])
    (keys, values), queries = states[:, ids, torch.arange(420)].transpose(2, 3), torch.randn(9, 2, 3, 16) * 3
    mask = torch.where(torch.arange(420) <= 400 + torch.arange(9)[:, None, None, None], 0, -torch.inf)
    found = families.Families.among(held, 9).attend(queries, keys, values, mask, 0.3)
    expected = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, mask, scale=0.3)
    torch.testing.assert_close(found[list(held)], expected[list(held)])


def test_values_may_be_of_another_size_than_keys():
    sizes = {"qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16, "kv_lora_rank": 16, "q_lora_rank": 16}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8, "first_k_dense_replace": 9}
    prompt = [index % VOCABULARY for index in range(200)]
    *_, reply = sample_all(engine_for(tiny_model("deepseek_v3", **sizes)), [request(prompt, seed=n) for n in range(8)])
    alone = plain_logprobs(tiny_model("deepseek_v3", **sizes), prompt, reply.ids, 0.7)
    assert reply.logprobs == pytest.approx(alone.tolist(), abs=1e-3)


def test_a_groups_prompt_and_an_earlier_turn_are_computed_once():
    engine, prompt = engine_for(tiny_model()), [index % VOCABULARY for index in range(200)]
    replies = sample_all(engine, [request(prompt, seed=seed) for seed in range(8)])
    assert engine.computed_tokens == 200 + 7 + 8 * 5
    engine.computed_tokens = 0
    sample_all(engine, [request(prompt + reply.ids + [3] * 10) for reply in reversed(replies)])
    assert engine.computed_tokens == 8 * (1 + 10 + 5)


@pytest.mark.parametrize("device", DEVICES)
def test_tokens_are_drawn_as_often_as_their_logprobs_say(device):
    engine, reference = engine_for(tiny_model(device=device), 64), tiny_model(device=device)
    replies = sample_all(engine, [request([3, 4], 1, seed, 0.3) for seed in range(1500)])
    seen = torch.bincount(torch.tensor([reply.ids[0] for reply in replies]), minlength=VOCABULARY) / 1500
    expected = (reference(torch.tensor([[3, 4]], device=device)).logits[0, -1] / 0.3).softmax(-1).cpu()
    assert ((seen - expected).abs() <= 4 * (expected / 1500).sqrt() + 1 / 1500).all()


def test_a_seed_gives_the_same_reply_whatever_shares_its_batch():
    (alone,) = sample_all(engine_for(tiny_model()), [request([3, 4], 20, seed=5)])
    crowd = sample_all(engine_for(tiny_model()), [request([3, 4], 20, seed) for seed in range(8)])
    assert crowd[5].ids == alone.ids
    assert len({tuple(reply.ids) for reply in crowd}) == 8


@pytest.mark.parametrize("device", DEVICES)
def test_new_weights_use_nothing_from_the_old_cache(device):
    engine, newer, prompt = engine_for(tiny_model(device=device)), tiny_model(device=device, seed=1), list(range(90))
    sample_all(engine, [request(prompt)])
    asyncio.run(engine.load_weights(newer.state_dict()))
    (reply,) = sample_all(engine, [request(prompt)])
    assert reply.logprobs == pytest.approx(plain_logprobs(newer, prompt, reply.ids, 0.7).tolist(), abs=1e-3)


def test_a_cancelled_request_frees_its_slot():
    engine = engine_for(tiny_model(), slots=1)

    async def run():
        abandoned = [asyncio.create_task(engine.sample(request([3], 1000))) for _ in range(2)]
        while engine.computed_tokens < 2:
            await asyncio.sleep(0)
        for task in abandoned:
            task.cancel()
        return await engine.sample(request([4]))

    assert len(asyncio.run(run()).ids) == 6
    assert engine.computed_tokens < 500


def test_weights_that_give_nan_break_the_run_instead_of_being_sampled():
    model = tiny_model()
    model.model.norm.weight.data.fill_(torch.nan)
    with pytest.raises(RunError, match="not finite"):
        sample_all(engine_for(model), [request([3]), request([4])])


@pytest.mark.parametrize(
    "kind, changes", [("mistral", {"sliding_window": 20}), ("lfm2", {"layer_types": ["conv", "full_attention"]})]
)
def test_attention_that_it_would_compute_wrongly_is_refused(kind, changes):
    with pytest.raises(ConfigError, match="engine=vllm"):
        engine_for(tiny_model(kind, **changes))
