"""Transcripts in Chromium, of episodes that the real harnesses played."""

import json
from urllib.parse import quote

import pytest
from playwright.async_api import expect

from rollproof.episode import EvalEpisode
from tests.scripted import ScriptedEngine, block, call, said, words
from tests.viewer.reading import facts, pasted, texts
from tests.viewer.runs import HOSTILE, failed_at, named, store

pytestmark = pytest.mark.servers
TOOLS = {"kind": "tools"}


async def test_tools_are_declared_where_the_model_saw_them_and_narration_stays_with_calls(
    play, renderer, qwen, page, show, tmp_path
):
    replies = [
        f"<think>\nHm.\n</think>\n\nFirst this.\n{call('add', amount=2**60 + 1)}\n<tool_call>{{</tool_call>",
        "Ok.",
    ]
    engine = ScriptedEngine(replies, renderer)
    await show(store(tmp_path / "plain", [named(await play(engine, TOOLS), "a")], renderer), "episode=a")
    (declared,) = await texts(page, ".message.system pre")
    assert f"<|im_start|>system\n{declared}<|im_end|>" in renderer.decode(engine.requests[0].prompt_ids)

    await show(store(tmp_path / "qwen", [named(await play(replies, TOOLS, renderer=qwen), "a")], qwen), "episode=a")
    assert await texts(page, ".thread > .message > header > b") == [
        "tools",
        "user",
        "assistant",
        "result",
        "result",
        "assistant",
    ]
    await page.locator(".message.tools summary", has_text="echo").click()
    await expect(page.locator(".message.tools")).to_contain_text('"times"')
    first = page.locator("[data-turn='0']")
    assert await texts(first, ".parsed pre") == ["Hm.", "First this.\n\n<tool_call>{</tool_call>"]
    await expect(first.locator(".call.unread")).to_contain_text("not valid JSON")
    await first.get_by_role("button", name="Copy arguments").click()
    assert json.loads(await pasted(page)) == {"amount": 2**60 + 1}
    await expect(first.locator(".written")).to_be_hidden()
    await page.keyboard.press("r")
    assert await first.locator(".written").inner_text() == replies[0]


async def test_sub_agents_nest_under_their_call_and_a_compaction_is_shown(play, renderer, page, show, tmp_path):
    def reply(prompt):
        last = prompt.rsplit("<|im_start|>user\n", 1)[1].partition("<|im_end|>")[0]
        plans = {"Hello.": f"{block('1 + 1')}\n{block('rlm_batch([task[0], task[1]])')}", "e": block("rlm('deep')")}
        return plans.get(last, f"Saw {last}")

    nested = await play(reply, harness={"name": "rlm", "depth": 2})
    replies = [block("'word ' * 300"), "I printed words.", "Done."]
    limits = {"limits": {"context_tokens": 600}, "sampling": {"max_tokens": 50}}
    compacted = await play(replies, TOOLS, harness={"name": "rlm"}, **limits)
    deepest = next(at for at, made in enumerate(nested.calls) if nested.messages[made.message].agent == "main.2.1")
    go = await show(store(tmp_path, [named(nested, "a"), named(compacted, "b")], renderer), f"episode=a&call={deepest}")

    calls = page.locator("[data-turn='0'] > .call")
    assert await texts(calls, ":scope > .code") == ["1 + 1\n", "rlm_batch([task[0], task[1]])\n"]
    assert await texts(calls.first, ".agent") == []
    assert await texts(calls.last, ":scope > .agent > summary b") == ["sub-agent main.1", "sub-agent main.2"]
    assert await texts(page, ".agent .call .agent .target .parsed") == ["Saw deep"]
    await expect(page.locator(".target")).to_be_in_viewport()
    assert await texts(page, ".transcript > .thread > .message.tool pre") == said(nested, "tool")
    await calls.first.get_by_role("button", name="Copy code").click()
    assert await pasted(page) == "1 + 1\n"

    await go("episode=b")
    await expect(page.locator("[data-turn='1'] + .mark")).to_contain_text("Compaction")
    await expect(page.locator(".mark + .message.user")).to_contain_text("I printed words.")


async def test_each_cut_and_an_error_are_shown_in_their_place(play, renderer, page, show, tmp_path):
    limits = {"limits": {"context_tokens": 600, "turns": 2, "tool_calls": 1}, "sampling": {"max_tokens": 60}}
    add, slow = call("add", amount=1), {**limits, "limits": {"seconds": 1}}
    episodes = {
        "generation": await play([words(99), "Ok."], TOOLS, **limits),
        "context": await play([call("echo", text="word ", times=900)], TOOLS, **limits),
        "turns": await play([words(99)] * 2, TOOLS, **limits),
        "tool_calls": await play([add + add], TOOLS, **limits),
        "time": await play([call("fault", kind="slow")], {"kind": "faults"}, **slow),
        "error": await play(["Hi."], {"reward": "broken"}),
        "audit": named(await play([add], TOOLS, mode=EvalEpisode, limits={"turns": 1}), "audit", stage="audit"),
    }
    go = await show(store(tmp_path, [named(each, name) for name, each in episodes.items()], renderer, **limits))
    places = {
        "generation": ("[data-turn='0'] > .cut", "sampling.max_tokens=60"),
        "context": (".message.tool + .cut", "limits.context_tokens=600"),
        "turns": (".thread + .cut", "limits.turns=2"),
        "tool_calls": (".thread + .cut", "limits.tool_calls=1"),
        "time": (".thread + .cut", "limits.seconds"),
    }
    for cause, (selector, setting) in places.items():
        await go(f"episode={cause}")
        (mark,) = await texts(page, selector)
        assert f"Cut: {cause}." in mark and setting in mark
    await expect(page.locator(".call")).to_contain_text("no result was recorded")
    await go("episode=audit")  # its budget was not the run's
    assert await texts(page, ".cut") == ["✂ Cut: turns. The episode ran out of turns here."]
    await go("episode=error")
    assert (
        await texts(page, ".message.error pre") == [episodes["error"].error] and "Traceback" in episodes["error"].error
    )
    assert await texts(page, ".cut") == []


@pytest.mark.parametrize("served", [False, pytest.param(True, marks=pytest.mark.acceptance)])
async def test_html_in_every_field_stays_text(play, qwen, page, show, tmp_path, served):
    replies = [f"<think>{HOSTILE}</think>{HOSTILE}{call('echo', text=HOSTILE)}{call(HOSTILE, **{HOSTILE: 1})}", HOSTILE]
    options = {"renderer": qwen, "task": {**TOOLS, "prompt": HOSTILE, HOSTILE: HOSTILE}}
    fields = {"task_id": HOSTILE, "metrics": {HOSTILE: 1, "__proto__": 2}, "counts": {HOSTILE: 1}}
    trained = named(await play(replies, **options), HOSTILE, **fields)
    trained.tools.append({"name": HOSTILE, "description": HOSTILE, "parameters": {HOSTILE: HOSTILE}})
    trained.messages = [type(node)(node.message, node.parent, HOSTILE) for node in trained.messages]
    broken = named(
        await play(replies, mode=EvalEpisode, **options), "b", stage="eval", reward=None, error=HOSTILE, **fields
    )
    check = failed_at(HOSTILE, 0, 3, **dict.fromkeys(("name", "scope", "summary", "cause", "fix"), HOSTILE))
    task = {"task_id": HOSTILE, "name": HOSTILE, "broken": HOSTILE, "attempts": 1, "reward": 0, "errors": 1}
    results = {
        "reward": {"mean": 0},
        "pass_at": {},
        "counts": {},
        "tokens": {},
        "tasks": [task],
        "skipped": {HOSTILE: HOSTILE},
    }
    summary = {"verdict": HOSTILE, "checks": [check, check | {"status": HOSTILE}], "results": results}
    summary["metrics"] = {f"time/{HOSTILE}": 1}
    run = store(tmp_path / "<b>é & x", [trained, broken], qwen, summary, model={"name": HOSTILE})
    go = await show(run, served=served)

    episode = f"episode={quote(HOSTILE)}"
    fragments = ["", f"page=episodes&text={quote(HOSTILE)}&task={quote(HOSTILE)}", "episode=b", f"{episode}x"]
    for fragment in [*fragments, *(f"{episode}&view={view}" for view in ("transcript", "tokens", "group"))]:
        await go(fragment)
        while await (unbuilt := page.locator("main details:has(> summary:only-child)")).count():
            await unbuilt.evaluate_all("(all) => all.forEach((each) => (each.open = true))")
        await expect(page.locator("main")).to_contain_text(HOSTILE)
        assert await page.locator("img, main script").count() == 0
        assert await page.evaluate("window.hacked") is None
    await go("")
    await page.locator(".finding a").click()
    await expect(page.locator(".token.selected")).to_have_count(1)
    assert (await facts(page, ".inspector"))["position"] == "3"
