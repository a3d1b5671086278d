"""The token view in Chromium, against the ids that the engine was really sent."""

import math

import pytest
from playwright.async_api import expect

from tests.scripted import ScriptedEngine
from tests.viewer.reading import expect_unobscured, facts, texts
from tests.viewer.runs import named, store

pytestmark = pytest.mark.servers

WALK = """() => [...document.querySelectorAll(".sequence > .block .token")].map((token) => {
    token.dispatchEvent(new PointerEvent("pointermove", {bubbles: true, movementX: 1}));
    const facts = [...document.querySelectorAll(".inspector .facts > div")];
    const shown = Object.fromEntries(facts.map((fact) => [...fact.children].map((part) => part.textContent)));
    return {...shown, classes: [...token.classList]};
})"""


def plain(shown):
    return "".join(shown).replace("·", " ").replace("↵", "\n").replace("→", "\t").replace("…", "")


async def test_every_token_has_its_id_turn_and_mask_through_a_fork(play, qwen, page, show, tmp_path):
    engine = ScriptedEngine(["One.", "<think>\nHm.\n</think>\n\nTwo.", "Three."], qwen)
    episode = named(await play(engine, {"user": ["Go on.", "More."]}, renderer=qwen), "a", advantage=-0.25)
    assert episode.calls[2].forked
    go = await show(store(tmp_path, [episode], qwen), "episode=a&view=tokens")

    shown = await page.evaluate(WALK)
    masked = [(int(each["turn"]), int(each["id"])) for each in shown if each["mask"] == "1"]
    assert masked == [(turn, token) for turn, tokens in enumerate(episode.tokens) for token in tokens.sampled_ids]
    assert masked[0][0] == 0 and len(shown) == sum(len(each.prompt_ids + each.sampled_ids) for each in episode.tokens)
    kinds = {(each["mask"], each["advantage"], each["sampler logprob"], each["classes"][1]) for each in shown}
    assert kinds == {("1", "-0.25", "-1", "mask-1"), ("0", "\u2013", "\u2013", "mask-0")}
    await expect(page.locator(".sequence").last.locator(".forked")).to_contain_text(
        f"keeps {episode.tokens[2].shared} of turn 1"
    )

    for turn, request in enumerate(engine.requests):
        await page.keyboard.press("n")
        await expect(page.locator(".sequence > header > b")).to_have_text([f"turn {turn}"])
        ids, shown = request.prompt_ids + episode.tokens[turn].sampled_ids, await page.evaluate(WALK)
        assert [(int(each["position"]), int(each["id"])) for each in shown] == list(enumerate(ids))
        assert plain(await texts(page, ".block .token")) == qwen.decode(ids)
    assert "<|im_end|>" in await texts(page, ".block .special")

    await go("episode=a&call=2&token=0")
    assert (await facts(page, ".inspector"))["turn"] == "0"
    await go("episode=a&call=0&token=9999")
    await expect(page.locator(".notice.bad")).to_have_text("Turn 0 has no token 9999.")
    await go("episode=a&call=7")
    await expect(page.locator(".notice.bad")).to_have_text("This episode has no turn 7.")


async def test_split_and_invisible_characters_can_be_read(play, renderer, page, show, tmp_path):
    half = renderer.encode("🦜")[:1]
    episode = await play([[*renderer.encode("鸚鵡 🦜\t\u202e"), *half]])
    await show(store(tmp_path, [named(episode, "a")], renderer), "episode=a&view=tokens")
    assert plain(await texts(page, ".block .mask-1")) == "鸚鵡 🦜\tU+202E\ufffd<|im_end|>"
    await page.keyboard.press("ArrowRight")
    shown = await facts(page, ".inspector")
    assert shown["part of"] == "鸚" and "鸚".encode().startswith(bytes.fromhex(shown["token"]))
    await expect(page.locator(".selected")).to_contain_class("split")


async def test_colours_follow_the_numbers_and_the_keys_move_among_tokens(play, renderer, page, show, tmp_path):
    episode = named(await play(["a b c d"]), "a")
    tokens, start = episode.tokens[0], episode.calls[0].prompt_tokens
    tokens.logprobs, tokens.trainer_logprobs = [-0.01, -0.1, -1, -3, -9], [-0.01, -0.105, -1.05, math.nan, -9.5]
    tokens.engine_prompt_ids = [*tokens.prompt_ids[:3], 7, *tokens.prompt_ids[3:]]
    await show(store(tmp_path, [episode], renderer), "episode=a&view=tokens")

    async def looks(key):
        await page.keyboard.press(key)
        style = (
            "(token) => [getComputedStyle(token).backgroundColor, getComputedStyle(token).boxShadow.split(' ').at(-4)]"
        )
        found = await page.locator(".block .mask-1").evaluate_all(f"(all) => all.map({style})")
        return len({colour for colour, _ in found}), [underline for _, underline in found]

    assert await looks("m") == (1, ["-2px"] * 5)
    assert await looks("l") == (5, ["-1px", "-2px", "-3px", "-4px", "-5px"])
    assert await looks("g") == (5, ["-1px", "-2px", "-3px", "-5px", "-4px"])
    await expect(page.locator(".controls .legend")).to_contain_text("≥ 0.1")
    await page.keyboard.press("w")
    shown = await facts(page, ".inspector")
    assert (shown["position"], shown["trainer logprob"]) == (str(start + 3), "NaN")
    await page.keyboard.press("ArrowLeft")
    await page.reload()
    await expect_unobscured(page.locator(".selected"))
    assert (await facts(page, ".inspector"))["gap"] == "0.05"
    await expect(page.locator(".misread header")).to_contain_text("differing from position 3")


async def test_without_a_tokenizer_ids_are_shown_with_the_reason(play, page, show, tmp_path):
    episode = named(await play(["Hi."]), "a")
    await show(store(tmp_path, [episode], model={"name": "/gone/model"}), "episode=a&view=tokens")
    await expect(page.locator(".notice")).to_contain_text("/gone/model is neither a folder")
    assert await texts(page, ".block .token") == [f"#{token}" for token in episode.ids(0)]
