"""The viewer in Chromium, on what the real flows leave."""

import pytest
from playwright.async_api import expect

from flows.evaluate import evaluate
from flows.launch.compose import compose
from rollproof import load_run
from tests.api_server import api_server, refusal, reply
from tests.checks.faults import FAULTS
from tests.scripted import TOYBOX
from tests.viewer.reading import expect_unobscured, facts, listed, pasted, texts

pytestmark = pytest.mark.servers

# As MLflow's artifact pane embeds an HTML file.
FRAME = """(html) => {
    const frame = Object.assign(document.createElement("iframe"), {width: 900, height: 600});
    frame.sandbox = "allow-scripts";
    frame.src = URL.createObjectURL(new Blob([html], {type: "text/html"}));
    document.body.replaceChildren(frame);
}"""


async def test_a_failed_check_leads_to_its_token_from_the_file_the_server_and_mlflows_frame(
    run_smoke, monkeypatch, page, serve
):
    FAULTS["the engine applies top-p 0.95"].plant(monkeypatch)
    smoke = await run_smoke("checks.logprob_gap=0.02")
    run, place = load_run(smoke.path), smoke.finding("logprobs_agree")["place"]
    episode = next(episode for episode in run.episodes() if episode.episode_id == place["episode_id"])
    call, token = place["call"], place["token"]
    tokens, at = episode.tokens[call], token - episode.calls[call].prompt_tokens
    report, address = smoke.path / "report.html", serve(run)
    page.allowed += [report.as_uri(), address, f"blob:{address}"]

    async def reach_the_token(view):
        await expect(view.locator("h1")).to_contain_text("fail")
        await view.locator(".finding", has_text="logprobs_agree").get_by_role("link").click()
        await expect_unobscured(view.locator(".token.selected"))
        shown = await facts(view, ".inspector")
        assert [int(shown[name]) for name in ("id", "turn", "position", "mask")] == [
            episode.ids(call)[token],
            call,
            token,
            1,
        ]
        assert float(shown["sampler logprob"]) == pytest.approx(tokens.logprobs[at], rel=1e-4)
        assert float(shown["trainer logprob"]) == pytest.approx(tokens.trainer_logprobs[at], rel=1e-4)
        assert float(shown["gap"]) == pytest.approx(abs(tokens.logprobs[at] - tokens.trainer_logprobs[at]), rel=1e-2)

    for start in (report.as_uri(), address):
        await page.goto(start)
        await reach_the_token(page)
        await page.reload()
        await expect(page.locator(".token.selected")).to_be_in_viewport()
        await page.go_back()
        await expect(page.locator(".verdict")).to_be_visible()

    assert len(await texts(page, ".finding, .checks li")) == len(smoke.summary["checks"])
    await expect(page.locator(".times li", has_text="updates")).to_contain_text(
        f"{smoke.metrics['time/updates']:.3g} s"
    )
    points = await texts(page, ".plot title")
    for metric in ("reward", "response_tokens/mean", "logprob_gap"):
        (point,) = (point for point in points if point.startswith(f"train, step 2: {metric} "))
        assert float(point.split()[-1]) == pytest.approx(smoke.metrics[f"train/{metric}"], rel=1e-2)
    assert "train, step 2: truncated/generation 100%" in points
    await page.locator(".plots figure").first.locator(".series-0 a").last.click()
    await listed(page, [f"train-2-{group}-{attempt}" for group in range(2) for attempt in range(4)])

    await page.route(
        "**/mlflow", lambda route: route.fulfill(content_type="text/html", body="<link rel=icon href=data:,>")
    )
    await page.goto(f"{address}mlflow")
    await page.evaluate(FRAME, report.read_text())
    frame = page.frame_locator("iframe")
    await reach_the_token(frame)
    await frame.get_by_role("button", name="Copy link").click()
    assert (await pasted(page)).startswith(f"report.html#episode={episode.episode_id}&call={call}&token={token}")
    await frame.get_by_role("link", name="Episodes").click()
    await frame.get_by_role("searchbox").fill("eval_before")
    await listed(frame, ["eval_before-0-0-0", "eval_before-0-1-0"])
    await frame.get_by_role("link", name="eval_before-0-1-0").click()
    await frame.get_by_role("link", name="Tokens").click()
    await expect(frame.locator(".notice")).to_contain_text("Eval episodes ask the engine for text only")
    await expect(frame.locator(".message.assistant")).to_have_count(2)


async def test_an_eval_of_an_api_shows_its_results_and_never_a_count_it_lacks(prefect_server, tmp_path, page, show):
    def model(body):
        if "number 1" in body["messages"][0]["content"]:
            return refusal(400, "Not this one.")
        if len(body["messages"]) > 1:
            return reply("Done.", usage=None)
        return reply("I will add.", ("add", {"amount": 2}), reasoning_content="Hm.", usage=None)

    toy = ["env=alphabet-sort", "env.name=toybox", f"env.entry={TOYBOX.entry}", f"env.path={TOYBOX.path}", "~env.args"]
    toy += ["+env.args.kind=tools", "harness=default", "eval.tasks=3", "eval.attempts=2", f"run.dir={tmp_path}/run"]
    with api_server(model) as server:
        await evaluate(compose([*toy, *server.overrides], "evaluate"), return_state=True)
    run = load_run(tmp_path / "run")
    go = await show(run)
    shown, results = await facts(page, ".results"), run.summary["results"]
    assert shown["reward"].startswith(f"{results['reward']['mean']:.3g}95%: ")
    assert [shown[name] for name in ("planned", "scored", "errored", "prompt tokens")] == ["6", "4", "2", "unknown"]
    assert "pass@2" in shown

    await page.locator(".results td.name a").first.click()  # what needs attention is first
    await listed(page, ["eval-0-1-0", "eval-0-1-1"])
    await page.get_by_role("link", name="eval-0-1-0").click()
    await expect(page.locator(".message.error")).to_contain_text("Not this one.")

    await go("episode=eval-0-0-0")
    assert (await facts(page, ".heading"))["response tokens"] == "unknown"
    await expect(page.locator(".message.tools")).to_contain_text("declared to the API")
    first = page.locator("[data-turn='0']")
    assert await texts(first, ".parsed pre") == ["Hm.", "I will add."]
    assert await facts(first, ".call") == {"amount": "2"}
