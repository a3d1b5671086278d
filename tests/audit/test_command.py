"""`python -m flows.audit`, as users start it."""

import os
import subprocess
import sys

from rollproof.audit import NAMES
from rollproof.audit.tokenizer import tokenizer_renderer
from rollproof.config import ModelSettings
from rollproof.paths import SHIPPED
from tests.audit.auditing import PLANTED
from tests.command import Folder


def command(*overrides, cwd=SHIPPED, **variables):
    arguments = [sys.executable, "-X", "importtime", "-m", "flows.audit", "hardware=cpu", *overrides]
    done = subprocess.run(arguments, cwd=cwd, env=os.environ | variables, text=True, capture_output=True)
    lines = (done.stdout + done.stderr).splitlines()
    print("\n".join(line for line in lines if not line.startswith("import time:")))
    return done.returncode, {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}


def test_a_healthy_environment_passes_without_torch(model_folder, tmp_path):
    status, imported = command("env=wikispeedia", f"run.dir={tmp_path}")
    assert status == 0
    assert "rollproof.audit.run" in imported
    assert "torch" not in imported
    run = Folder(tmp_path)
    assert run.checks == dict.fromkeys(NAMES, "pass")
    assert "not checked" not in str(run.summary)
    assert run.episodes("audit")


def test_a_faulty_environment_fails_and_no_weights_are_downloaded(tmp_path):
    (tmp_path / "conf/env").mkdir(parents=True)
    (tmp_path / "conf/env/planted.yaml").write_text(str(PLANTED | {"args": {"variant": "SuccessPhraseInReply"}}))
    cache = tmp_path / "hub"
    status, _ = command("env=planted", "audit.tasks=2", "run.dir=run", cwd=tmp_path, HF_HUB_CACHE=str(cache))
    assert status == 1
    run = Folder(tmp_path / "run")
    assert {name: status for name, status in run.checks.items() if status != "pass"} == {"echo_reward": "fail"}
    assert list(cache.rglob("tokenizer.json")) and not list(cache.rglob("*.safetensors"))


def test_a_folder_without_a_tokenizer_gives_no_renderer(tmp_path):
    assert tokenizer_renderer(ModelSettings(name=str(tmp_path))) is None
