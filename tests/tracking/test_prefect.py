"""The summary that a flow run shows in Prefect."""

import re
from html import unescape

from markdown_it import MarkdownIt
from prefect import flow, get_client
from prefect.client.schemas.filters import ArtifactFilter

from flows.launch.states import outcome, run_name
from rollproof.checks.finding import Finding, Result
from rollproof.report.markdown import code, markdown_summary
from rollproof.run import open_run
from tests.tracking.runs import PASSED, Tracked, episode, play, settings_for

RESULTS = {"reward": {"mean": 0.5, "low": 0.25, "high": 0.75}, "pass_at": {"1": 0.5}, "counts": {"scored": 1200}}
NASTY = r"<img src=x onerror=alert(1)> [a](b) ![c](d) | `e` **f** _g_ ~~h~~ &amp; \| snake_case www.i.test j://k"


def rendered(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


async def test_a_flow_run_shows_its_summary_with_links(prefect_server, tmp_path, monkeypatch):
    @flow(flow_run_name=run_name)
    async def evaluate(settings):
        async with open_run(settings, {}) as run:
            play(run, [episode(0)])
            failed = Result("learning_signal", "rollproof", Finding("fail", "All groups are flat"))
            return await outcome(run, run.conclude([*PASSED, failed], {"results": RESULTS}))

    monkeypatch.setenv("ROLLPROOF_MLFLOW_UI", "http://127.0.0.1:5000/")
    state = await evaluate(settings_for(tmp_path), return_state=True)
    flow_run_id = state.state_details.flow_run_id
    async with get_client() as client:
        (artifact,) = await client.read_artifacts(artifact_filter=ArtifactFilter(flow_run_id={"any_": [flow_run_id]}))
        assert (await client.read_flow_run(flow_run_id)).name == "toybox · default"
    tracked, page = Tracked(tmp_path), rendered(artifact.data)
    assert (state.name, state.is_failed(), tracked.status, artifact.type) == ("Fail", True, "FINISHED", "markdown")
    address = f"http://127.0.0.1:5000/#/experiments/{tracked.experiment_id}/runs/{tracked.id}"
    assert f'href="{address}/artifacts/report.html"' in page and f'href="{address}/traces"' in page
    shown = ["Fail</h1>", "All groups are flat", "0.250 to 0.750", "pass@1", "1,200", "<td>eval<", "errors_in_budget"]
    assert sorted(shown, key=page.index) == shown


def test_text_stays_text():
    check = {"name": NASTY, "status": "fail", "detail": f"{NASTY}\n\n# heading"}
    page = rendered(markdown_summary(NASTY, {"verdict": "fail", "checks": [check]}, [], [code("view '`a`` <b>'")]))
    assert unescape(re.sub("</?code>", "", page)).count(NASTY) == 3 and "<code>www.i.test</code>" in page
    assert page.count("<td>") == 3 and page.count("<h1>") == 1
    assert not any(f"<{tag}" in page for tag in ("img", "a ", "em", "strong", "s>", "b>"))
    assert "<code>view '`a`` &lt;b&gt;'</code>" in page
