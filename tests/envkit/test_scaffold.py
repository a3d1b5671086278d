"""A new environment works as it is written."""

import os
import subprocess
import sys

import pytest

from flows.launch.compose import compose
from rollproof.errors import ConfigError
from rollproof.paths import SHIPPED
from rollproof.scaffold import new_environment
from tests.audit.auditing import audited


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("my project")
    files = new_environment("my-tasks", root)
    assert sorted(files) == sorted(path for path in root.rglob("*") if path.is_file())
    return root


async def test_it_passes_the_audit_on_its_sample_and_on_a_users_file(root, renderer, monkeypatch, tmp_path):
    monkeypatch.chdir(root)
    rows = (f"Que suit {number}?;n° {number + 1};{'test' if number < 2 else ''}" for number in range(6))
    (root / "my.csv").write_text("\r\n".join(["Question;Réponse;Split", *rows]), encoding="utf-8-sig")
    own = ["env.args.file=my.csv", "env.args.answer_column=Réponse"]
    for name, overrides, opening in (("sample", [], "What is"), ("own", own, "Que suit")):
        audit = await audited(compose(["env=my-tasks", "hardware=cpu", *overrides]), renderer, tmp_path / name)
        assert audit.named("fail", "inconclusive", "waived") == []
        assert all(episode.task["question"].startswith(opening) for episode in audit.episodes.values())


def test_its_own_test_passes(root):
    variables = os.environ | {"PYTHONPATH": str(SHIPPED / "envs" / "envkit"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output = subprocess.check_output([sys.executable, "-m", "pytest", "envs/my-tasks"], cwd=root, env=variables)
    assert b"2 passed" in output


@pytest.mark.parametrize(
    "name", ["", "../up", "My", "2d", "a b", "a\n", "a" * 51, "math", "test", "class", "null", "envkit", "reverse_text"]
)
def test_a_name_that_would_not_work_is_refused(tmp_path, name):
    with pytest.raises(ConfigError, match="name"):
        new_environment(name, tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("obstacle", ["envs/mine/notes", "conf/env/mine.yaml", "conf/preset"])
def test_nothing_is_overwritten_or_left_half_done(tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(parents=True)
    (tmp_path / obstacle).write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(ConfigError, match="exists"):
        new_environment("mine", tmp_path)
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / obstacle).read_text() == "mine"
