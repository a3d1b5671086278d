"""vLLM and MLflow's server, killed in each stage. `tests/engine` and `tests/tracking` have a shorter case of each."""

import pytest

from rollproof.errors import RunError
from rollproof.report.tracking.upload import upload
from tests.command import VLLM_PYTHON
from tests.faults.stages import STAGES, children, kill, outcomes, sit, stored, striking, whole
from tests.gpu.qwen import save_tiny_qwen
from tests.tracking.runs import MlflowServer, Tracked, contents

pytestmark = [pytest.mark.acceptance, pytest.mark.usefixtures("nothing_left"), pytest.mark.timeout(3600)]


async def test_a_killed_engine_breaks_the_run_and_a_resume_completes_it(model_folder, tmp_path_factory, tmp_path):
    """It is not up yet in the first stages, and is not needed in the last."""
    # The usual tiny model's heads are too narrow for vLLM.
    tiny_folder = save_tiny_qwen(model_folder, tmp_path_factory.mktemp("qwen"), template=None)
    on_vllm, kept = ["engine=vllm", f"engine.python={VLLM_PYTHON}"], {}
    # Nothing asks it between a sync and the checkpoint, so a run that loses it at the first also saves the second.
    for stage in (stage for stage in STAGES[2:-1] if stage != "checkpoint"):
        with (
            striking([stage], lambda _: kill(children("vllm.entrypoints")[-1:])) as due,
            pytest.raises(RunError, match=r"(?s)is down.*run.resume=true"),
        ):
            await sit(tiny_folder, tmp_path, *on_vllm)
        now = {name: episode.started for name, episode in stored(tmp_path).items()}
        assert due == [] and kept.items() <= now.items() and not (tmp_path / "summary.json").exists(), stage
        kept = now
    with striking([], None):
        run = await sit(tiny_folder, tmp_path, *on_vllm)
    assert kept.items() <= {name: episode.started for name, episode in whole(tmp_path).items()}.items()
    assert run.summary["verdict"] == "pass" and all(episode.error is None for episode in whole(tmp_path).values())


async def test_a_killed_mlflow_server_changes_nothing_and_gets_each_point_once(
    unbroken, tiny_folder, tmp_path, monkeypatch
):
    server, folder = MlflowServer(tmp_path), tmp_path / "run"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)

    def strike(stage):
        kill(children(str(server.port)))
        server.stop()
        if stage != STAGES[-1]:
            server.start()

    server.start()
    try:
        with striking(STAGES, strike) as due:
            run = await sit(tiny_folder, folder)
        assert (due, run.checks, outcomes(folder)) == ([], unbroken.checks, outcomes(unbroken.path))
        server.start()
        upload(folder)
        tracked = Tracked(folder)
        sent = {name: data for name, data in contents(folder).items() if not name.startswith("checkpoints/")}
        assert (tracked.status, tracked.files(tmp_path / "downloaded")) == ("FINISHED", sent)
        for name in ("eval_before/reward", "train/reward", "train/grad_norm", "eval/reward"):
            assert [value for _, value in tracked.history(name)] == [run.metrics[name]]
    finally:
        server.stop()
