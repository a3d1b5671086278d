"""`rollproof upload`, into a real SQLite store."""

import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from mlflow.entities import AssessmentSource, Feedback
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.tracing.client import TracingClient

from flows.cli.upload import main
from flows.launch.compose import compose
from rollproof import load_run
from rollproof.errors import ConfigError, RunError
from rollproof.plan import preflight
from rollproof.report.tracking import address
from rollproof.report.tracking.client import connect
from rollproof.report.tracking.record import Copies, append_metrics
from rollproof.report.tracking.upload import upload
from rollproof.subruns import reason
from tests.scripted import TOYBOX
from tests.tracking.runs import HEALTHY, Tracked, assessments, closed_port, contents, episode, finished_folder, store


@pytest.fixture
def folder(tmp_path):
    return finished_folder(tmp_path / "my rün", [episode(number) for number in range(3)])


def assert_mirrored_once(folder):
    tracked = Tracked(folder)
    assert (tracked.status, tracked.tags["verdict"]) == ("FINISHED", "pass")
    assert tracked.id == load_run(folder).summary["mlflow_run_id"]
    assert (
        len(
            tracked.client.search_runs([tracked.experiment_id], f"tags.rollproof_id = '{tracked.tags['rollproof_id']}'")
        )
        == 1
    )
    assert tracked.history("eval/reward") == [(0, 0.5)]
    traces = [(len(trace.data.spans), assessments(trace)) for trace in tracked.traces()]
    assert traces == [(2, HEALTHY)] * 3
    assert tracked.files(folder.with_name("downloaded")) == contents(folder)


def test_uploading_again_after_a_move_adds_nothing(folder, capsys):
    assert main([str(folder)]) == 0
    moved = folder.rename(folder.with_name("moved"))
    assert main([str(moved)]) == 0
    assert_mirrored_once(moved)
    assert "5 files and 3 traces" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("owner", "step"), [(Copies, "write"), (LocalArtifactRepository, "log_artifact"), (TracingClient, "log_spans")]
)
def test_an_upload_that_died_half_way_is_completed(folder, monkeypatch, owner, step):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, die)
        upload(folder)
    upload(folder)
    assert_mirrored_once(folder)


def test_a_run_that_was_deleted_from_the_store_is_made_again(folder):
    deleted = upload(folder).copy.run_id
    connect("rollproof")[0].delete_run(deleted)
    assert upload(folder).copy.run_id != deleted
    assert_mirrored_once(folder)


def test_the_sample_follows_the_folder_but_an_assessed_trace_stays(tmp_path):
    healthy = [episode(number) for number in range(2)]
    upload(finished_folder(tmp_path, healthy, traces=2))
    tracked = Tracked(tmp_path)
    note = Feedback("note", "Look at this.", source=AssessmentSource("HUMAN", "someone"))
    TracingClient(tracked.client.tracking_uri).log_assessment(tracked.traces()[0].info.trace_id, note)
    store(tmp_path, [*healthy, episode(2, error="Broken."), episode(3, causes=["turns"])])
    upload(tmp_path)
    assert [trace.info.tags["episode_id"] for trace in tracked.traces()] == ["eval-0-0", "eval-0-2", "eval-0-3"]


def test_nothing_in_a_config_or_a_metric_breaks_it(tmp_path):
    args = {"long": "é" * 9000, "../a b/ü?": "\0\ud800", "": None, "k" * 300: 1, "k" * 301: 2, "a": {"..": [{"b": 1}]}}
    args |= {f"many{number}": "語" * 6000 for number in range(110)}
    experiment = "it's \0" + "x" * 600
    finished_folder(tmp_path, [episode(0)], TOYBOX.model_copy(update={"args": args}), experiment=experiment)
    append_metrics(tmp_path, {"a/../b?": float("nan"), "n" * 400: float("inf"), "/": 1}, 0)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"name": "cut by a ki')
    upload(tmp_path)
    data = Tracked(tmp_path, experiment).run.data
    assert sum(key.startswith("env.args.") for key in data.params) == len(args)
    assert (data.params["env.args.long"], len(data.metrics)) == ("é" * 6000, 4)


def test_a_folder_of_format_1_keeps_its_mlflow_run(folder):
    client, experiment_id = connect("rollproof")
    first = client.create_run(experiment_id).info.run_id
    shutil.rmtree(folder / "episodes")
    for name in ("train", "eval"):
        (folder / "episodes" / name).mkdir(parents=True)
        shutil.copy(Path(__file__).parents[1] / f"record/format_1/{name}.parquet", folder / "episodes" / name)
    for name in ("run.json", "metrics.jsonl"):
        (folder / name).unlink()
    summary = {"verdict": "fail", "checks": [], "metrics": {"time/total": 9.0, "train/loss": None}}
    (folder / "summary.json").write_text(json.dumps(summary | {"mlflow_run_id": first}))
    episodes, trained = list(load_run(folder).episodes()), list(load_run(folder).episodes("train"))
    client.log_metric(first, "time/total", 9.0)
    for _ in range(2):
        upload(folder)
    tracked = Tracked(folder)
    assert (tracked.id, tracked.status, tracked.history("time/total")) == (first, "FINISHED", [(0, 9.0)])
    assert tracked.history("train/episodes") == [(trained[0].step, len(trained))]
    assert len(tracked.traces()) == len(episodes)


def test_bad_runs_are_named_and_do_not_hold_up_the_others(folder, tmp_path, capsys, monkeypatch):
    with pytest.raises(ConfigError, match="is not a run"):
        main([str(folder), str(tmp_path / "nowhere")])
    damaged = finished_folder(tmp_path / "damaged", [episode(0)])
    (damaged / "run.json").write_text("{")
    assert main([str(damaged), str(folder)]) == 4
    assert "run.json is damaged" in capsys.readouterr().err
    assert_mirrored_once(folder)
    monkeypatch.setattr("rollproof.report.tracking.upload.ORPHAN_SECONDS", 0)
    with FileLock(folder / "logs/upload.lock"), pytest.raises(RunError, match="still going"):
        upload(folder)


def test_a_server_that_is_down_is_named_without_its_password(folder, capsys, monkeypatch):
    with closed_port() as port:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{port}")
        assert main([str(folder)]) == 4
    said = capsys.readouterr().err
    assert f"no answer from http://127.0.0.1:{port}" in said and "hunter2" not in said


@pytest.mark.parametrize(
    ("uri", "name"),
    [
        ("https://me:p@ss/word@host/mlflow/", "https://host/mlflow"),
        ("postgresql://host/db?password=secret", "postgresql://host/db"),
        ("sqlite:////data/a@b/mlflow.db", "sqlite:////data/a@b/mlflow.db"),
    ],
)
def test_a_stores_name_has_no_credentials(monkeypatch, uri, name):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert address.store_name() == name


def test_a_password_that_could_be_taken_for_a_query_is_refused(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:hunter?two@host/db")
    with pytest.raises(ConfigError, match="%3F") as error:
        preflight(compose(["dry_run=true"]))
    assert "hunter" not in str(error.value)


def test_an_error_is_stored_without_any_urls_login():
    assert reason(RunError("https://me:hunter2@host/x is down")) == "https://host/x is down"


def test_checkpoints_stay_in_the_folder(folder):
    (weights := folder / "checkpoints/step-00001/model.safetensors").parent.mkdir(parents=True)
    weights.write_bytes(b"weights")
    upload(folder)
    files = Tracked(folder).files(folder.with_name("downloaded"))
    assert "config.yaml" in files and not [name for name in files if "checkpoints" in name]
