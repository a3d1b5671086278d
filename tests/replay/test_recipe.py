"""The docs' recipe for pull requests, run as it is written there."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from prefect.settings import get_current_settings

from flows.evaluate import evaluate
from flows.launch.compose import compose
from rollproof.paths import SHIPPED
from tests.api_server import api_server
from tests.command import Folder
from tests.pins.repos import commit_all, git
from tests.sweep.quiz import REWORD, Model, Project


def recipe():
    (workflow,) = re.findall(r"```yaml\n(.*?)```", (SHIPPED / "docs/regressions.md").read_text(), re.DOTALL)
    (step,) = [step for step in yaml.safe_load(workflow)["jobs"]["check"]["steps"] if "name" in step]
    return step["run"]


async def test_it_audits_and_replays_what_a_pull_request_changed(prefect_server, tmp_path, monkeypatch):
    (root := tmp_path / "project").mkdir()
    monkeypatch.chdir(root)
    with api_server(model := Model()) as server:
        project = Project(root, server.url, model)
        values = project.overrides | {"eval.tasks": 4, "run.dir": tmp_path / "run"}
        await evaluate(compose([f"{key}={value}" for key, value in values.items()], "evaluate"), return_state=True)
    shutil.copytree(tmp_path / "run/episodes", root / "replays/quiz/episodes")
    shutil.copy(tmp_path / "run/config.yaml", root / "replays/quiz")
    project.write("env/untouched", name="untouched", entry="other:Other", path="envs/other")
    commit_all(root)
    project.commit("Be polite", REWORD)

    git(tmp_path, "clone", "--quiet", "--depth=2", root.as_uri(), "checkout")
    checkout = tmp_path / "checkout"
    shutil.rmtree(root / "envs")  # the stored run was made on another machine
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PREFECT_API_URL": get_current_settings().api.url,  # spares each command a server of its own
        "CUDA_VISIBLE_DEVICES": "",
    }
    script = ["bash", "-e", "-c", recipe()]
    done = subprocess.run(script, cwd=checkout, env=os.environ | variables, text=True, capture_output=True)
    print(done.stdout, done.stderr)
    verdicts = {folder.name: Folder(folder).summary["verdict"] for folder in checkout.glob("reports/*")}
    assert (done.returncode, verdicts) == (1, {"quiz-audit": "pass", "quiz-replay": "fail"})
    assert "The first difference is the prompt" in done.stdout and "\n+Please say " in done.stdout
