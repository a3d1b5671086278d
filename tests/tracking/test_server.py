"""A real `mlflow server`, which dies, hangs and comes back; and its UI in Chromium."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.async_api import async_playwright, expect

from rollproof import load_run
from rollproof.report.tracking.address import run_page
from rollproof.report.tracking.record import current_copy
from rollproof.report.tracking.upload import upload
from rollproof.run import open_run
from tests.tracking import runs
from tests.tracking.runs import HEALTHY, PASSED, Tracked, assessments, contents, episode, finished_folder, settings_for

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    server = runs.MlflowServer(tmp_path_factory.mktemp("server"))
    server.start()
    yield server
    server.stop()


@pytest.fixture
def server(shared_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", shared_server.url.replace("//", "//me:hunter2@"))
    return shared_server


async def traced(folder, count):
    while not (current_copy(folder) and current_copy(folder).files and len(Tracked(folder).traces()) == count):
        await asyncio.sleep(0.5)


async def test_a_run_outlives_its_server_and_is_uploaded_later(server, tmp_path, capsys):
    folder = tmp_path / "run"
    async with open_run(settings_for(folder), {}) as run:
        runs.play(run, [episode(0, step=1)])
        await traced(folder, 1)
        server.stop()
        runs.play(run, [episode(0, step=2)])
        assert run.conclude(PASSED) == "pass"
    assert f"rollproof upload {folder}" in capsys.readouterr().out
    server.start()
    for _ in range(2):
        upload(folder)
    tracked = Tracked(folder)
    assert (tracked.status, tracked.id) == ("FINISHED", load_run(folder).summary["mlflow_run_id"])
    assert tracked.history("eval/reward") == [(1, 0.5), (2, 0.5)]
    assert [assessments(trace) for trace in tracked.traces()] == [HEALTHY] * 2
    assert tracked.files(tmp_path / "downloaded") == contents(folder)
    assert "hunter2" not in (folder / "mlflow.json").read_text()


async def test_a_run_catches_up_after_a_hang_and_does_not_wait_out_another(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3")
    async with open_run(settings_for(tmp_path), {}) as run:
        with server.frozen():
            runs.play(run, [episode(0)])
            while "MLflow is behind" not in capsys.readouterr().err:
                await asyncio.sleep(0.2)
        await traced(tmp_path, 1)
        with server.frozen():
            run.conclude(PASSED)
            await run.close()
    assert f"no answer from {server.url} (timed out)" in capsys.readouterr().out


def test_an_upload_that_was_killed_leaves_no_duplicates(server, tmp_path):
    finished_folder(tmp_path, [episode(number) for number in range(120)], traces=100)
    command = [sys.executable, "-c", "from flows.cli import main; main()", "upload", tmp_path]
    with subprocess.Popen(command) as process:
        while not (current_copy(tmp_path) and current_copy(tmp_path).files and Tracked(tmp_path).begun_traces()):
            assert process.poll() is None
        os.kill(process.pid, signal.SIGKILL)
    upload(tmp_path)
    traces = [(len(trace.data.spans), assessments(trace)) for trace in Tracked(tmp_path).traces()]
    assert (process.returncode, traces) == (-signal.SIGKILL, [(2, HEALTHY)] * 100)


async def test_the_ui_shows_a_trace_as_a_chat_and_the_report(server, play, qwen, tmp_path):
    played = await play(runs.DELEGATING, {"kind": "tools"}, renderer=qwen, harness={"name": "rlm", "depth": 2})
    async with open_run(settings_for(tmp_path / "run"), {}) as run:
        runs.play(run, [played])
        run.conclude(PASSED)
    copy = current_copy(run.folder)
    address = run_page(copy.experiment_id, copy.run_id)
    expect.set_options(timeout=60_000)
    async with async_playwright() as playwright:
        loopback_only = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[loopback_only])
        page = await browser.new_page(viewport={"width": 1600, "height": 1000})
        await page.goto(f"{address}/traces")
        await page.get_by_text(f"{played.episode_id}: Hello.").click(timeout=60_000)
        trace = page.get_by_role("dialog").last
        # Only the chat view names roles so. As JSON, they are in lower case and in quotes.
        for text in ("System", "User", "I will ask for help.", "All <b>finished</b>.", "main.1.1"):
            await expect(trace.get_by_text(text, exact=True).first).to_be_visible()
        await expect(trace.get_by_text("A helper can add.").or_(trace.get_by_text("Reasoning")).first).to_be_visible()
        await trace.get_by_text("call 3", exact=True).dispatch_event("click")  # a drag handle can lie over it
        for text in ("Assistant", "add(2)", "The total is two."):
            await expect(trace.get_by_text(text, exact=text != "Assistant").first).to_be_visible()
        await page.screenshot(path=tmp_path / "trace.png")
        await page.goto(f"{address}/artifacts/report.html")
        await expect(page.frame_locator("iframe").get_by_text("errors_in_budget").first).to_be_visible()
        await browser.close()
