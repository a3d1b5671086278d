"""Smokes that start together in a new home race for its install, its Prefect database and its MLflow store."""

import contextlib
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.command import TOY, Folder, finish, start
from tests.faults.stages import of_home, stored, survivors

pytestmark = pytest.mark.servers


def test_four_smokes_at_once_each_keep_their_own_record(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLPROOF_HOME", str(home := tmp_path / "à deux pas"))
    processes = [start(*TOY, f"model.name={tiny_folder}", "train.lr=1e-3", OMP_NUM_THREADS="1") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert [status for status, _ in pool.map(finish, processes)] == [0] * 4
    assert survivors(of_home(home)) == []
    runs = [Folder(folder) for folder in home.glob("runs/*")]
    assert len({run.summary["mlflow_run_id"] for run in runs}) == 4
    for run in runs:
        assert Counter(e.stage for e in stored(run.path).values()) == {"eval_before": 2, "train": 8, "eval": 2}
        assert run.mlflow_run.info.status == "FINISHED"
        assert run.history("train/reward") == {1: run.metrics["train/reward"]}
    with contextlib.closing(sqlite3.connect(home / "prefect/prefect.db")) as database:
        assert database.execute("select state_name from flow_run").fetchall() == [("Pass",)] * 4
