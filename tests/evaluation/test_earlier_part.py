import pytest

from rollproof.earlier_part import EarlierPart
from rollproof.errors import ConfigError


@pytest.mark.parametrize("now, kept", [("a", True), ("b", False)])
def test_an_eval_stopped_before_its_first_attempt_screens_a_changed_environment_again(tmp_path, now, kept):
    (tmp_path / "config.yaml").write_text("pins: {env: {content_hash: a}}")
    (file := tmp_path / "episodes/audit/00000-audit-0000.parquet").parent.mkdir(parents=True)
    file.touch()
    EarlierPart(tmp_path).ensure_same("env", {"content_hash": now})
    assert file.exists() == kept


def test_a_clean_work_tree_at_another_commit_is_another_environment(tmp_path):
    (tmp_path / "config.yaml").write_text("pins: {env: {worktree: 'true', based_on: a}}")
    (file := tmp_path / "episodes/eval/00000-eval-0000.parquet").parent.mkdir(parents=True)
    file.touch()
    EarlierPart(tmp_path).ensure_same("env", {"worktree": "true", "based_on": "a"})
    with pytest.raises(ConfigError, match="based_on was a, and is now b"):
        EarlierPart(tmp_path).ensure_same("env", {"worktree": "true", "based_on": "b"})
