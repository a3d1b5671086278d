import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from rollproof.errors import ConfigError
from rollproof.report.tracking.record import append_metrics
from tests.analysis.stored import store


@pytest.fixture
def old(tmp_path):
    """A run of format version 1, which has no times and no `metrics.jsonl`."""
    run = store(tmp_path, [])
    for name in ("train", "eval"):
        (folder := tmp_path / "episodes" / name).mkdir(parents=True)
        shutil.copy(Path(__file__).parents[1] / "record" / "format_1" / f"{name}.parquet", folder)
    return run


def test_the_tables_agree_with_the_episodes(old):
    episodes, table, calls = list(old.episodes()), old.table(), old.calls()
    assert list(table.episode_id) == [episode.episode_id for episode in episodes]
    assert list(table["counts/tool_calls"]) == [episode.counts["tool_calls"] for episode in episodes]
    assert table.started.isna().all() and not {"messages", "tokens"} & set(table)
    assert list(zip(calls.episode_id, calls.response_tokens, strict=True)) == [
        (episode.episode_id, call.response_tokens) for episode in episodes for call in episode.calls
    ]
    assert old.episode(episodes[-1].episode_id) == episodes[-1]
    assert "toybox under default" in repr(old) and f"{len(old.table('train'))} train" in repr(old)


def test_a_run_without_episodes_has_empty_tables(tmp_path):
    run = store(tmp_path, [], verdict=None)
    assert run.table().reward.empty and run.calls().finish.empty and run.history().empty
    assert "no verdict; episodes: none" in repr(run)


def test_history_is_read_or_else_worked_out(old):
    assert old.history()["train/reward"].dropna().to_dict() == pytest.approx(
        old.table("train").groupby("step").reward.mean().to_dict()
    )
    for step, loss in ((1, 9.0), (2, 2.0), (1, 3.0)):
        append_metrics(old.folder, {"train/loss": loss}, step)
    assert old.history().to_dict() == {"train/loss": {1: 3.0, 2: 2.0}}


def test_a_newer_format_is_refused(old):
    file = old.files()[0]
    pq.write_table(pq.read_table(file).replace_schema_metadata({"rollproof.format_version": "99"}), file)
    with pytest.raises(ConfigError, match="newer rollproof"):
        old.table()
