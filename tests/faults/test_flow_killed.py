"""One run is killed in each of its stages, and resumed each time."""

import contextlib
import multiprocessing
import multiprocessing.forkserver
import signal

import psutil
import pytest
from prefect.settings import get_current_settings
from safetensors.numpy import load_file

from tests.faults.sitting import sit_until_killed
from tests.faults.stages import IN_AN_EPISODE, STAGES, outcomes, sit, stored, striking, survivors, whole

pytestmark = pytest.mark.servers


@pytest.fixture
def forking(prefect_server, monkeypatch):
    """Most of a sitting's time would be imports."""
    monkeypatch.setenv("PREFECT_API_URL", get_current_settings().api.url)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.faults.sitting", "transformers.models.qwen3.modeling_qwen3"])
    yield context
    multiprocessing.forkserver._forkserver._stop()


def kill_in(stage, forking, model, folder):
    """Returns the children that it had."""
    receiving, sending = forking.Pipe(duplex=False)
    process = forking.Process(target=sit_until_killed, args=(stage, model, folder, sending))
    process.start()
    try:
        process.join()
    finally:
        process.kill()
    assert process.exitcode == -signal.SIGKILL, stage
    numbers = receiving.recv()
    assert numbers
    for number in numbers:
        with contextlib.suppress(psutil.NoSuchProcess):
            yield psutil.Process(number)


async def test_killed_in_each_stage_it_ends_as_the_run_that_never_was(unbroken, forking, tiny_folder, tmp_path):
    kept = {}
    for stage in STAGES:
        assert survivors(list(kill_in(stage, forking, tiny_folder, tmp_path))) == [], stage
        now = {name: episode.started for name, episode in stored(tmp_path).items()}
        assert kept.items() <= now.items() and not (tmp_path / "summary.json").exists(), stage
        if (in_flight := IN_AN_EPISODE.get(stage)) in whole(unbroken.path):
            order = sorted(whole(unbroken.path).values(), key=lambda episode: episode.started)
            assert now.keys() == {e.episode_id for e in order[: [e.episode_id for e in order].index(in_flight)]}
        kept = now
    with striking([], None):
        run = await sit(tiny_folder, tmp_path)
    assert {name: episode.started for name, episode in whole(tmp_path).items()} == kept
    assert (run.checks, outcomes(tmp_path)) == (unbroken.checks, outcomes(unbroken.path))
    # A cold cache changes the last bits. A lost or doubled update moves each weight by 1e-4 or more.
    ours, theirs = (load_file(each.path / "checkpoints/step-00001/model.safetensors") for each in (run, unbroken))
    assert max(abs(ours[name] - theirs[name]).mean() for name in theirs) < 1e-6
    assert run.mlflow_run.info.status == "FINISHED" and run.history("train/reward") == unbroken.history("train/reward")
