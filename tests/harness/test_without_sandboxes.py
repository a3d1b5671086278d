"""A machine with no working bubblewrap, Podman or Docker."""

import os
import shutil
import subprocess
import sys

import pytest

from rollproof.config import HarnessSettings
from rollproof.errors import ConfigError
from rollproof.harness import check
from rollproof.paths import SHIPPED
from tests.command import Folder
from tests.harness.repls import run_each


@pytest.fixture
def programs(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    (folder / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(folder))
    return folder


def test_the_cpython_repl_is_refused_before_the_run_with_the_way_to_get_it(programs):
    check(HarnessSettings(name="rlm"))
    with pytest.raises(ConfigError, match=r"bwrap is not on PATH.*apt install bubblewrap"):
        check(HarnessSettings(name="rlm", repl="cpython"))


async def test_a_bubblewrap_that_fails_runs_no_code(programs, tmp_path):
    (programs / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2\nexit 1")
    (programs / "bwrap").chmod(0o755)
    with pytest.raises(ConfigError, match=r"No permissions to create a new namespace.*harness.repl=monty"):
        await run_each("cpython", [f"open('{tmp_path}/ran', 'w')"])
    assert not (tmp_path / "ran").exists()


def test_the_audit_passes_under_rlm_with_only_git(programs, tmp_path):
    overrides = ["env=wikispeedia", "harness=rlm", "hardware=cpu", "audit.tasks=2", f"run.dir={tmp_path / 'run'}"]
    subprocess.run([sys.executable, "-m", "flows.audit", *overrides], cwd=SHIPPED, env=os.environ, check=True)
    assert Folder(tmp_path / "run").summary["verdict"] == "pass"
