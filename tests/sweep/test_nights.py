"""One sweep after another, with real Prefect, MLflow, git and installs."""

import asyncio
import json

import pytest
import yaml
from aiohttp import web
from prefect import get_client
from prefect.blocks.notifications import CustomWebhookNotificationBlock

from flows.cli import baseline
from rollproof import load_run
from rollproof.errors import ConfigError
from rollproof.report.tracking.address import store_name
from tests.api_server import api_server
from tests.command import TOY
from tests.sweep.quiz import INSTALLABLE, PAYS_IDLERS, REWORD, STRICTER, UNINSTALLABLE

pytestmark = pytest.mark.usefixtures("prefect_server", "no_mirror")


@pytest.fixture
async def inbox():
    """A real block, aimed at a server of this test's."""
    from aiohttp.test_utils import TestServer

    async def receive(request):
        inbox.append(await request.json())
        return web.Response(status=200 if len(inbox) == 1 else 500)

    inbox, application = [], web.Application()
    application.router.add_post("/hook-secret", receive)
    async with TestServer(application, host="127.0.0.1") as server:
        url, fields = str(server.make_url("/hook-secret")), {"subject": "{{subject}}", "body": "{{body}}"}
        await CustomWebhookNotificationBlock(name="inbox", url=url, json_data=fields).asave("inbox", overwrite=True)
        yield inbox


async def test_of_sixteen_commits_it_names_the_one_that_broke_the_reward(project, inbox, tmp_path, monkeypatch, capsys):
    project.write_sweep(notify="custom-webhook/inbox")
    state, first = await project.sweep()
    assert (state.name, first.counts, inbox) == ("Pass", {"new_baseline": 1}, [])

    edits = {3: [REWORD], 8: [UNINSTALLABLE], 9: [INSTALLABLE], 11: [STRICTER]}
    for number in range(1, 16):
        project.commit(f"Change <b>{number}</b> for @team", *edits.get(number, []))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store_name())
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "another machine"))
    state, second = await project.sweep()
    (cell,), culprit = second.cells, project.commits[11]
    assert (state.name, cell.status, cell.rerun.regressions) == ("Fail", "alarm", ["reward"])
    assert [commit.hash for commit in cell.bisection.suspects] == [culprit]
    (skipped,) = [trial for trial in cell.bisection.trials if trial.verdict == "skipped"]
    assert skipped.commit.hash == project.commits[8] and "does not install" in skipped.detail
    assert [point.status for point in second.trends[cell.name]] == ["new_baseline", "alarm"]

    page, markdown = ((project.folder / name).read_text() for name in ("report.html", "summary.md"))
    assert "@team" not in markdown + inbox[0]["body"]
    assert "<b>11" not in page + markdown and "pins: env.content_hash" in page
    async with get_client() as prefect:
        artifacts = await prefect.read_artifacts()
        flow_runs = await prefect.read_flow_runs()
    assert any(artifact.data == markdown for artifact in artifacts)
    stages = {run.name: run for run in flow_runs if run.name.startswith(cell.name) and run.state.name == "Alarm"}
    assert stages[f"{cell.name} · bisect"].parent_task_run_id
    assert all(culprit[:12] in text for text in (page, markdown, inbox[0]["body"], capsys.readouterr().out))

    assert baseline.main(["accept", "mine", "--experiment", project.name]) == 0
    assert baseline.main(["list", "--experiment", project.name]) == 0
    assert f"at {project.commits[-1]}  accepted: {second.id}" in capsys.readouterr().out
    state, third = await project.sweep("sweep.notify_on=always")
    output = capsys.readouterr()
    assert (state.name, third.counts, len(inbox)) == ("Pass", {"pass": 1}, 2)
    assert "was not notified" in output.err and "hook-secret" not in output.err + output.out


@pytest.mark.acceptance  # test_stages.py has the same decisions
async def test_a_bad_night_is_cleared_but_a_cause_outside_the_pins_is_an_alarm(project):
    project.write_sweep()
    await project.sweep()
    project.model.lapses = 28
    state, result = await project.sweep()
    (cell,) = result.cells
    assert (state.name, cell.first.regressions, cell.rerun.regressions) == ("Pass", ["reward"], [])

    project.model.skill = 0.05
    state, result = await project.sweep()
    assert (state.name, result.counts) == ("Fail", {"alarm": 1}) and "outside" in " ".join(result.cells[0].notes)
    assert result.cells[0].baseline == cell.baseline, "a pass does not move the baseline"


@pytest.mark.acceptance
async def test_a_baseline_that_is_in_no_commit_is_said_not_to_be_rerun(project):
    project.write_sweep()
    project.edit(REWORD)
    await project.sweep()
    project.commit("Stricter", STRICTER)
    state, result = await project.sweep()
    (cell,) = result.cells
    assert state.name == "Fail" and cell.rerun is None and "cannot be run again" in cell.notes[0]


@pytest.mark.acceptance  # test_ray.py also has a bad pin beside a good one
async def test_pins_share_a_baseline_and_a_bad_one_stops_no_other_cell(project):
    failing = project.commit("Pay idlers", PAYS_IDLERS)
    broken = project.commit("Need a later Python", UNINSTALLABLE)
    project.write_sweep(matrix={"env.rev": [broken, project.commits[0], failing]})
    state, result = await project.sweep()
    assert (state.name, [cell.status for cell in result.cells]) == ("Broke", ["broke", "new_baseline", "alarm"])
    alarm = result.cells[2]
    assert alarm.rerun is None and alarm.bisection.headline.startswith(failing[:12])
    assert "idle_reward fails" in alarm.bisection.headline
    with pytest.raises(ConfigError, match=r"it fails idle_reward"):
        baseline.main(["accept", result.id, f"env.rev={failing}", "--experiment", project.name])

    baseline.main(["drop", "mine", "--experiment", project.name])
    project.edit(INSTALLABLE, (PAYS_IDLERS[0], PAYS_IDLERS[2], PAYS_IDLERS[1]))
    state, result = await project.sweep("env.rev=worktree")
    assert (state.name, result.counts) == ("Inconclusive", {"incomparable": 1})


async def test_the_deadline_stops_a_cell_and_says_which_did_not_run(project):
    with api_server(lambda _: asyncio.sleep(600)) as silent:
        project.url = silent.url
        project.write_sweep(seeds=[0, 1], deadline_hours=5 / 3600)
        state, result = await project.sweep()
    assert (state.name, result.counts) == ("Inconclusive", {"not_run": 2})
    assert (project.folder / "summary.md").read_text().count("The deadline came") == 2
    assert json.loads((project.folder / "sweep.json").read_text())["cells"][0]["next"] == "measure"


async def test_a_smoke_is_compared_on_one_stored_warm_up(project, tiny_folder, tmp_path, monkeypatch):
    toy = dict(override.split("=", 1) if "=" in override else (override, None) for override in TOY)
    toy = {key: yaml.safe_load(value or "null") for key, value in toy.items()} | {"hardware": "cpu", "eval.tasks": 24}
    toy |= {"model.name": str(tiny_folder), "warmup.steps": 1, "train.lr": 1e-3, "+env.args.turns": 2}
    project.write_sweep(flow="smoke", overrides=toy, trend_tasks=2)
    _, first = await project.sweep()
    assert first.counts == {"new_baseline": 1}

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store_name())
    monkeypatch.setenv("ROLLPROOF_HOME", str(tmp_path / "another machine"))
    _, second = await project.sweep("warmup.lr=0.01", "checks.truncation_share=0")
    (old,), (new,) = first.cells, second.cells
    evals = [load_run(cell.reading.eval.folder).config["pins"]["model"] for cell in (old, new)]
    base = load_run(new.reading.smoke.folder).config["pins"]["model"]
    assert evals[0]["weights_sha256"] == evals[1]["weights_sha256"] != base["weights_sha256"]
    assert new.first.changes["reward"].tasks == 24 and new.first.candidate.reward_after_training is not None
    assert (new.status, new.first.regressions, len(new.first.started_failing)) == ("alarm", [], 1)
    assert "has not moved" in new.notes[0]
