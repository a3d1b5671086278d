"""The commands as users start them."""

import asyncio
import shutil
import signal
import time

import pytest

from flows.cli import baseline
from flows.launch import bisect_command
from rollproof.errors import ConfigError
from rollproof.paths import home
from rollproof.subruns import changed
from rollproof.sweep.folder import stored_result
from rollproof.sweep.tracking import mlflow
from tests.api_server import api_server
from tests.command import finish, start
from tests.sweep.quiz import PAYS_IDLERS, REWORD, STRICTER, Model


def test_a_killed_sweep_resumes_and_its_cells_are_nested_in_mlflow(project, capsys):
    stalled, model = True, Model()

    async def answer(body):
        await asyncio.sleep(600 * (stalled and len(server.requests) > 8))
        return model(body)

    with api_server(answer) as server:
        project.url = server.url
        project.write_sweep(seeds=[0, 1], overrides=project.overrides | {"eval.tasks": 8})
        with start("sweep=mine", flow="sweep", cwd=project.root) as process:
            while len(server.requests) <= 8:
                assert process.poll() is None, process.stdout.read()
                time.sleep(0.05)
            process.send_signal(signal.SIGKILL)
        folder, stalled = max(home().glob("sweeps/*-mine")), False
        before = stored_result(folder)
        status, output = finish(start("sweep=mine", "run.resume=true", flow="sweep", cwd=project.root))
    after = stored_result(folder)
    assert [cell.status for cell in before.cells] == ["new_baseline", "not_run"]
    assert status == 0 and "Pass: sweep=mine (2 new baseline)" in output and after.cells[0] == before.cells[0]
    with mlflow(project.name) as (client, experiment):
        nested = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{before.mlflow_run_id}'")
    assert {run.info.run_id for run in nested} == {cell.reading.eval.mlflow_run_id for cell in after.cells}

    shutil.rmtree(after.cells[1].reading.eval.folder)  # as on another machine
    assert baseline.main(["accept", "mine", "run.seed=1", "--experiment", project.name]) == 0
    assert baseline.main(["list", "mine", "--experiment", project.name]) == 0
    first, second = capsys.readouterr().out.splitlines()[-2:]
    assert "first pass" in first and "accepted" in second
    for arguments, words in [(["mien"], "Did you mean mine"), (["mine", "run.seed=2"], "No cell")]:
        with pytest.raises(ConfigError, match=words):
            baseline.main(["accept", *arguments, "--experiment", project.name])


@pytest.mark.usefixtures("prefect_server", "no_mirror")
async def test_each_question_has_its_own_first_commit(project):
    from flows.bisect import bisect
    from flows.launch.subflow import play

    async def asked(*overrides):
        (settings,) = await asyncio.to_thread(bisect_command.prepare, ["good=HEAD~3", "bad=main", *overrides])
        return settings, await bisect(settings, return_state=True)

    reworded, stricter, lax = (project.commit("Change", edit) for edit in (REWORD, STRICTER, PAYS_IDLERS))
    model = [f"{key}={value}" for key, value in (project.overrides | {"eval.tasks": 16}).items()]
    settings, state = await asked(*model, "metric=eval/reward", "below=0.5")
    assert state.name == "Found" and state.message.startswith(stricter[:12])
    _, state = await asked(*model, "check=idle_reward")
    assert state.message.startswith(lax[:12])
    stored = await play(changed(settings.run, {"env.rev": project.commits[0]}))
    _, state = await asked(f"from={stored.folder}")
    assert state.message.startswith(reworded[:12])


@pytest.mark.parametrize(
    "overrides, words",
    [
        (["good=main"], "needs good=REV and bad=REV"),
        (["good=main", "bad=main"], "the same commit"),
        (["good=main", "bad=mian"], "mian is no commit"),
        (["good=main", "bad=HEAD~1"], "not an ancestor"),
        (["good=HEAD~1", "bad=main", "metric=eval/reward"], "goes with one of"),
        (["good=HEAD~1", "bad=main", "metric=eval/reward", "below=half"], "below='half'"),
        (["good=HEAD~1", "bad=main", "flow=audti"], "Did you mean audit"),
        (["good=HEAD~1", "bad=main", "env.rev=main"], "leave out env.rev"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(project, overrides, words):
    project.commit("Change")
    with pytest.raises(ConfigError, match=words):
        bisect_command.prepare(["env=quiz", "hardware=cpu", *overrides])
