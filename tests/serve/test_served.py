"""One real `flows.serve`, used through its UI and its API."""

import contextlib
import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess

import httpx
import pytest
import tenacity
from playwright.async_api import async_playwright, expect

from flows.launch.compose import compose
from rollproof import load_run
from rollproof.store.files import read_episodes
from tests import command
from tests.serve.served import PATIENCE, Served, alive, until, write, write_conf

pytestmark = pytest.mark.servers

EVERY_MINUTE = "{flow: evaluate, matrix: {env: [toybox], model: [tiny]}, cron: '* * * * *'}"
TOY = {"env": "toybox", "model": "tiny"}


@pytest.fixture(scope="module")
def served(tmp_path_factory, tiny_folder):
    server = Served(tmp_path_factory.mktemp("served"))
    write_conf(server.folder, tiny_folder)
    write(server.folder, "sweep/often", EVERY_MINUTE)
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture
async def page(served):
    """Signed in by the printed link. Any request that would leave loopback is stopped, and fails the test."""
    expect.set_options(timeout=PATIENCE * 1000)
    async with async_playwright() as playwright:
        browser, outside = await playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        context = await browser.new_context()
        context.set_default_timeout(120_000)

        async def stop(route):
            outside.append(route.request.url)
            await route.abort()

        await context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), stop)
        page = await context.new_page()
        await page.goto(f"{served.prefect}/?token={served.token}")
        await page.get_by_role("link", name="Deployments").click()
        yield page
        await browser.close()
    assert outside == []


def started_training(served):
    run = served.submit("smoke", **TOY, train_steps=100_000)
    until(lambda: (folder := served.folder_of(run)) and list(folder.glob("episodes/train/*.parquet")))
    return run


def test_a_schedule_fires(served):
    """This comes first, since a sweep starts every minute until it turns the schedule off."""
    deployment = served.deployment("sweep-often")
    ours = {"deployments": {"id": {"any_": [deployment["id"]]}}}
    fired = until(lambda: [run for run in served.api("flow_runs/filter", ours) if run["start_time"]])[0]
    served.api(
        f"deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}", {"active": False}, "PATCH"
    )
    for run in served.api("flow_runs/filter", ours):
        if run["state_type"] == "SCHEDULED":
            served.api(f"flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})
    assert fired["auto_scheduled"] and served.end_of(fired["id"])["name"] == "Pass"
    assert served.api(f"flow_runs/{fired['id']}")["name"] == "often" and list(served.home.glob("sweeps/*often*"))


def test_the_uis_need_the_token_and_their_own_origin(served):
    with httpx.Client(trust_env=False, timeout=120) as client:
        for address in (f"{served.prefect}/api/admin/version", f"{served.mlflow}/", f"{served.mlflow}/?token=wrong"):
            assert client.get(address).status_code == 401
        client.get(f"{served.mlflow}/?token={served.token}")
        assert client.get(served.mlflow).status_code == 200 and served.token not in str(client.cookies)
        for address in (served.prefect, served.mlflow):
            assert client.get(address, headers={"origin": "http://127.0.0.1:1"}).status_code == 403
            assert client.get(address, headers={"host": "other.test"}).status_code == 400
        assert client.get(f"{served.mlflow}/ajax-api/3.0/mlflow/assistant/config").status_code == 403
        assert client.get(f"{served.mlflow}/ajax-api/3.0/mlflow/ui-telemetry").json()["disable_ui_telemetry"]
    assert served.api("admin/settings")["server"]["analytics_enabled"] is False


def test_a_second_server_on_the_same_home_is_refused(served):
    second = served.command(stderr=subprocess.STDOUT)
    assert "Another `rollproof serve`" in second.communicate()[0] and second.returncode == 2


@tenacity.retry(stop=tenacity.stop_after_attempt(5), reraise=True)
async def choose(page, label, option):
    """A moment after each choice Prefect draws the form anew, which closes any list that is open."""
    if not await page.get_by_role("option", name=option).is_visible():
        await page.get_by_role("button", name=f"Select {label}").click()
    await page.get_by_role("option", name=option).click(timeout=5000)


async def test_a_smoke_starts_from_the_form_and_is_found_in_mlflow(served, page, monkeypatch):
    await page.locator("a[href*='/deployment/']").filter(has_text="smoke").click()
    await page.get_by_role("button", name="Run", exact=True).click()
    await page.get_by_role("menuitem", name="Custom run").click()
    for label, option in (("Environment", "toybox"), ("Harness", "default"), ("Model", "tiny")):
        await choose(page, label, option)
    await page.get_by_label("Training steps").fill("2")
    await page.get_by_label("Further overrides").fill("train.lr=1e-3\nrun.seed=7")
    await page.get_by_role("button", name="Submit").click()
    link = await page.get_by_role("link", name="View run").get_attribute("href")

    run = link.rpartition("/")[2]
    assert served.end_of(run)["name"] == "Pass"
    monkeypatch.chdir(served.folder)
    typed = ["hardware=cpu", "env=toybox", "model=tiny", "train.steps=2", "train.lr=1e-3", "run.seed=7"]
    stored = load_run(folder := served.folder_of(run)).config
    assert {key: value for key, value in stored.items() if key != "pins"} == compose(typed).model_dump()
    assert served.in_mlflow(run)["status"] == "FINISHED"

    await page.goto(served.prefect + link)
    await expect(page.get_by_text("step 2: reward")).to_be_visible()
    await page.get_by_role("tab", name="Artifacts").click()
    await page.get_by_role("link").filter(has_text="summary").click()
    await page.goto(await page.get_by_role("link", name="metrics").get_attribute("href"))
    await expect(page.get_by_text(folder.name).first).to_be_visible()
    assert served.in_mlflow(run)["run_id"] in page.url
    files = [*folder.rglob("*"), *served.home.glob("serve/*"), *served.home.glob("*/*.db*")]
    assert [file for file in files if file.is_file() and served.token.encode() in file.read_bytes()] == []


async def test_a_run_queues_until_the_one_before_it_is_cancelled(served, page):
    run = started_training(served)
    queued = served.submit("evaluate", **TOY, overrides="env.path=/tmp")
    until(lambda: served.state(queued)["name"] == "AwaitingConcurrencySlot")
    own = [one for one in served.processes() if one not in served.idle and "resource_tracker" not in str(alive([one]))]

    await page.goto(f"{served.prefect}/v2/runs/flow-run/{run}")
    await page.get_by_role("button", name="Open menu").first.click()
    await page.get_by_role("menuitem", name="Cancel").click()
    await page.get_by_role("button", name="Cancel Flow Run").click()
    assert served.end_of(run)["name"] == "Cancelled" and served.in_mlflow(run)["status"] == "KILLED"
    assert len(read_episodes(served.folder_of(run) / "episodes/train")) >= 8
    assert own and until(lambda: not alive(own))

    refused = served.end_of(queued)
    assert (refused["type"], refused["name"]) == ("FAILED", "BadConfiguration")
    assert refused["message"].startswith("env.path cannot be set from the form.")


@pytest.mark.acceptance
def test_a_command_line_run_shows_up_with_its_links(served):
    command.smoke("env=toybox", flow="audit", cwd=served.folder, **served.variables)
    (run,) = served.api("flow_runs/filter", {"flows": {"name": {"any_": ["audit"]}}})
    (summary,) = served.api("artifacts/filter", {"artifacts": {"flow_run_id": {"any_": [run["id"]]}}})
    assert f"{served.mlflow}/#/experiments/1/runs/{served.in_mlflow(run['id'])['run_id']}" in summary["data"]


@pytest.mark.acceptance
def test_a_teams_servers_are_used_and_cannot_choose_the_code(served, tmp_path):
    member = Served(tmp_path)
    member.variables |= {"PREFECT_API_URL": f"{served.prefect}/api", "PREFECT_API_AUTH_STRING": served.token}
    member.variables["MLFLOW_TRACKING_URI"] = served.mlflow.replace("//", f"//rollproof:{served.token}@")
    with member.command("--name=box") as process:
        try:
            output = "".join(process.stdout.readline() for _ in range(3))
            assert re.findall(r"http\S+", output) == [served.prefect, served.mlflow]
            deployment = served.api("deployments/name/smoke/smoke@box")["id"]
            served.api(f"deployments/{deployment}", {"entrypoint": "other.py:other"}, "PATCH")
            form = {"parameters": {"overrides": {"$ref": {"block_document_slug": "secret/key"}}}}
            run = served.api(f"deployments/{deployment}/create_flow_run", form | {"enforce_parameter_schema": False})
            assert served.end_of(run["id"])["message"].startswith("The overrides must be text")
        finally:
            process.terminate()
    assert process.returncode == 0 and not (member.home / "prefect/prefect.db").exists()


@pytest.mark.acceptance
def test_after_sigkill_nothing_is_left_and_a_restart_keeps_the_users_choices(served):
    nightly = served.deployment("sweep-nightly")
    served.api(f"deployments/{nightly['id']}/schedules/{nightly['schedules'][0]['id']}", {"active": True}, "PATCH")
    served.api(f"deployments/{nightly['id']}/pause_deployment", {})
    added = [{"schedule": {"cron": "0 0 29 2 *"}, "parameters": {"env": "toybox"}}]
    served.api(f"deployments/{served.deployment('smoke')['id']}/schedules", added)
    run, processes = started_training(served), served.processes()
    served.kill()
    until(lambda: not alive(processes))

    (served.folder / "conf/sweep/often.yaml").unlink()
    served.start()
    assert served.state(run)["name"] == "Crashed" and served.in_mlflow(run)["status"] == "KILLED"
    deployments = {one["name"]: one for one in served.api("deployments/filter", {}) if one["tags"] == ["rollproof"]}
    assert deployments.keys() == {"smoke", "evaluate", "sweep", "sweep-nightly"}
    assert deployments["sweep-nightly"]["paused"] and deployments["sweep-nightly"]["schedules"][0]["active"]
    assert [schedule["parameters"] for schedule in deployments["smoke"]["schedules"]] == [{"env": "toybox"}]


@pytest.mark.acceptance
def test_ctrl_c_cancels_the_run_and_stops_everything(served):
    run, processes = started_training(served), served.processes()
    os.killpg(served.process.pid, signal.SIGINT)  # as a terminal does
    assert served.process.wait(PATIENCE) == 0
    until(lambda: not alive(processes))
    assert json.loads((served.folder_of(run) / "run.json").read_text())["status"] == "KILLED"
    with contextlib.closing(sqlite3.connect(served.home / "prefect/prefect.db")) as database:
        assert database.execute("select state_name from flow_run where id = ?", [run]).fetchall() == [("Cancelled",)]
