"""The table of episodes and the keyboard in Chromium, on small and large runs."""

import json

import pytest
from playwright.async_api import expect

from benchmarks.viewer import LARGE, LONG, make_run
from rollproof import load_run
from rollproof.episode import EvalEpisode
from tests.scripted import words
from tests.viewer.reading import expect_unobscured, facts, listed, texts
from tests.viewer.runs import failed_at, named, store

pytestmark = pytest.mark.servers


@pytest.fixture
async def run(play, renderer, tmp_path):
    short = {"sampling": {"max_tokens": 40}}
    episodes = [
        named(await play([f"{words(30)} Éclair"], {"reward": 0.5}), "t-2"),
        named(await play([words(99)], {"reward": 0.25}, **short), "t-10"),
        named(await play(["Hi."], {"reward": "broken"}), "t-11", group=1),
        named(await play(["Hi."]), "u", step=2),
        named(await play(["Hi."], {"reward": 0}, mode=EvalEpisode), "e", stage="eval", step=2),
    ]
    return store(tmp_path, episodes, renderer, **short)


@pytest.mark.parametrize("served", [False, True])
async def test_filters_and_orders_are_kept_in_the_link(run, page, show, served):
    await show(run, "page=episodes", served)
    everything = ["t-2", "t-10", "t-11", "u", "e"]
    for label, value, expected in [
        ("Split", "eval", ["e"]),
        ("Step", "2", ["u", "e"]),
        ("Cut by", "generation", ["t-10"]),
        ("Cut by", "none", ["t-2", "t-11", "u", "e"]),
        ("Error", "yes", ["t-11"]),
        ("Reward from", "0.5", ["t-2", "u"]),
        ("Reward to", "0", ["e"]),
        ("Text", "éCLAIR", ["t-2"]),
        ("Text", "grader is broken", ["t-11"]),
        ("Text", ".*", []),
    ]:
        await listed(page, everything)
        control = page.locator(f".filters span:text-is('{label}') + *")
        await (control.fill if label.startswith(("Reward", "Text")) else control.select_option)(value)
        await listed(page, expected)
        await page.reload()
        await expect(control).to_have_value(value)
        await listed(page, expected)
        await page.get_by_role("link", name="Clear the filters").click()
    for column, expected in [
        ("Reward", ["e", "t-10", "t-2", "u", "t-11"]),
        ("Reward", ["u", "t-2", "t-10", "e", "t-11"]),
        ("Error", ["t-11", "t-2", "t-10", "u", "e"]),
        ("Cut by", ["t-10", "t-2", "t-11", "u", "e"]),
    ]:
        await page.get_by_role("button", name=column).click()
        await listed(page, expected)


async def test_the_keyboard_reaches_everything_and_siblings_stand_side_by_side(run, page, show):
    await show(run)
    await expect(page.locator(".verdict")).to_contain_text("stopped or is still going")
    await page.keyboard.press("?")
    await expect(page.get_by_role("dialog")).to_contain_text("Search")
    await page.keyboard.press("Escape")
    background = "getComputedStyle(document.body).backgroundColor"
    light = await page.evaluate(background)
    await page.emulate_media(color_scheme="dark")
    assert await page.evaluate(background) != light
    await page.keyboard.press("d")
    assert await page.evaluate(background) == light

    await page.keyboard.press("/")
    await expect(page.get_by_role("searchbox")).to_be_focused()
    await page.keyboard.type("word")
    await listed(page, ["t-2", "t-10"])
    for key in ("Escape", "j", "j", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("h1")).to_have_text("t-10")
    await page.keyboard.press("k")
    await expect(page.locator("h1")).to_have_text("t-2")
    await page.keyboard.press("3")
    await expect(page.locator(".sibling h3 a")).to_have_text(["t-2", "t-10"])
    left, right = [await column.bounding_box() for column in await page.locator(".sibling").all()]
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
    assert await texts(page, ".sibling .message > header > b") == ["assistant"] * 2
    await page.keyboard.press("e")
    await listed(page, ["t-2", "t-10"])
    await expect(page.get_by_role("link", name="t-2")).to_be_focused()


async def test_a_narrow_window_never_scrolls_sideways(run, page, show):
    await page.set_viewport_size({"width": 380, "height": 700})
    go = await show(run)
    for fragment in ("", "page=episodes", "episode=t-11", "episode=t-2&view=tokens", "episode=t-2&view=group"):
        await go(fragment)
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), fragment


async def test_a_large_run_is_a_sample_in_a_small_file_and_whole_from_the_server(page, show, tmp_path):
    make_run(tmp_path / "run", *LARGE)
    checks = [failed_at(LONG, 159, 25_000), failed_at("train-20-49-9", name="last")]
    (tmp_path / "run/summary.json").write_text(json.dumps({"verdict": "fail", "checks": checks}))
    run = load_run(tmp_path / "run")

    go = await show(run, max_bytes=5_000_000)
    assert 4_500_000 < (run.folder / "report.html").stat().st_size <= 5_000_000
    await expect(page.locator(".notice")).to_contain_text("of the run's 10,000 episodes")
    await page.locator(".finding a").first.click()
    await expect_unobscured(page.locator(".token.selected"))
    assert (await facts(page, ".inspector"))["position"] == "25000"
    assert await page.locator(".block .token").count() == 32_000
    await go("episode=train-20-49-9")
    await expect(page.locator(".message")).to_have_count(4)
    await go("page=episodes")
    assert len(await texts(page.get_by_label("Step"), "option")) == 1 + 20
    await go("episode=train-20-49-8")
    await expect(page.locator("main")).to_contain_text("rollproof view")

    await show(run, "page=episodes&sort=-length", served=True)
    await expect(page.get_by_role("status")).to_contain_text("10,000 episodes")
    assert (await texts(page, "td.id"))[0] == LONG and await page.locator("tbody tr").count() == 100
    await page.keyboard.press("n")
    await expect(page.locator(".pager")).to_contain_text("200 of 10,000")
    await page.get_by_role("searchbox").fill("train-20-49-8")
    await listed(page, ["train-20-49-8"])
    await page.get_by_role("link", name="train-20-49-8").click()
    await expect(page.locator(".message")).to_have_count(4)
