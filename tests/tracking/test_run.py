"""A run with the real process that mirrors it."""

import asyncio
import signal
import subprocess
import sys

import psutil
import pytest

from rollproof import load_run
from rollproof.errors import ConfigError
from rollproof.report.tracking.record import current_copy
from rollproof.report.tracking.upload import upload
from rollproof.run import open_run
from tests.tracking.runs import (
    HEALTHY,
    PASSED,
    Tracked,
    assessments,
    closed_port,
    contents,
    episode,
    play,
    settings_for,
)


async def test_a_resumed_run_goes_on_in_the_same_mlflow_run(tmp_path):
    folder, kept = tmp_path / "run", episode(0)
    async with open_run(settings_for(folder), {"mlflow.parentRunId": "a" * 32}) as run:
        run.pin("model", {"revision": "abc"})
        play(run, [kept, episode(1, error="Overloaded.")])
        (dropped,) = play(run, [episode(0, "eval_before")])
        run.conclude(PASSED, {"results": {"counts": {"errored": 1}}})
    first = Tracked(folder)
    assert (first.status, first.tags["verdict"], len(first.traces())) == ("FINISHED", "pass", 3)
    assert load_run(folder).summary["results"] == {"counts": {"errored": 1}}
    assert first.id == load_run(folder).summary["mlflow_run_id"]
    assert first.files(tmp_path / "first") == contents(folder) and "report.html" in contents(folder)

    with pytest.raises(RuntimeError):
        async with open_run(settings_for(folder, resume=True), {}) as run:
            assert load_run(folder).summary is None and not (folder / "report.html").exists()
            while Tracked(folder).status != "RUNNING":
                await asyncio.sleep(0.2)
            dropped.unlink()
            play(run, [kept, episode(1)])
            raise RuntimeError("It broke.")
    second = Tracked(folder)
    assert (second.id, second.status, second.tags["changed.run.resume"]) == (first.id, "FAILED", "true")
    assert second.tags["mlflow.parentRunId"] == "a" * 32 and "verdict" not in second.tags
    assert load_run(folder).config["pins"]["model"] == {"revision": "abc"}
    assert [assessments(trace) for trace in second.traces()] == [HEALTHY] * 2
    assert second.files(tmp_path / "second") == contents(folder)


async def test_the_verdict_needs_neither_mlflow_nor_the_report(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("rollproof.report.viewer.write_report", lambda run: 1 / 0)
    with closed_port() as port, monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{port}")
        async with open_run(settings_for(tmp_path), {}) as run:
            play(run, [episode(0)])
            assert run.conclude(PASSED) == "pass"
    out, err = capsys.readouterr()
    assert f"rollproof upload {tmp_path}" in out and "no answer from" in out and "ZeroDivisionError" in err
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "hunter2" not in out + err and b"hunter2" not in stored
    assert load_run(tmp_path).summary["mlflow_run_id"] is None
    upload(tmp_path)
    assert Tracked(tmp_path).id == load_run(tmp_path).summary["mlflow_run_id"]
    assert Tracked(tmp_path).history("eval/reward") == [(0, 0.5)]


async def test_a_bad_configuration_leaves_the_folder_free(tmp_path):
    with pytest.raises(ConfigError):
        async with open_run(settings_for(tmp_path), {}):
            raise ConfigError("No such model.")
    assert (Tracked(tmp_path).status, list(tmp_path.iterdir())) == ("FAILED", [])


_WAITING = """
import asyncio, signal, sys
from rollproof.config import Settings
from rollproof.run import open_run

async def main():
    async with open_run(Settings.model_validate_json(sys.argv[1]), {}) as run:
        run.log("eval", {"reward": 1}, 0)
        await asyncio.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
asyncio.run(main())
"""


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
async def test_a_stopped_run_is_closed_by_its_mirror_which_then_exits(tmp_path, sent):
    with subprocess.Popen([sys.executable, "-c", _WAITING, settings_for(tmp_path).model_dump_json()]) as process:
        try:
            while not current_copy(tmp_path):
                assert process.poll() is None
                await asyncio.sleep(0.1)
            (mirror,) = psutil.Process(process.pid).children()
        finally:
            process.send_signal(sent)
    while mirror.is_running() and mirror.status() != psutil.STATUS_ZOMBIE:
        await asyncio.sleep(0.1)
    assert (Tracked(tmp_path).status, Tracked(tmp_path).history("eval/reward")) == ("KILLED", [(0, 1)])
