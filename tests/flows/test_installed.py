"""rollproof as users install it, run from a project of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from rollproof.checks.catalogue import RUN_CHECKS
from rollproof.paths import SHIPPED
from tests.command import Folder
from tests.pins.repos import commit_all, git

pytestmark = pytest.mark.servers
# The default smoke's every part, with too little of each to teach the model the game.
SHORT = ["warmup.steps=1", "warmup.tasks_per_step=1", "train.steps=1", "train.tasks_per_step=1", "train.group_size=2"]
SHORT += ["eval.tasks=1", "audit.tasks=2"]
SHORT += [f"checks.waive.{name}=short" for name in RUN_CHECKS if name != "errors_in_budget"]


def run(*command, cwd=None):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=variables, capture_output=True, text=True)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    return result.stdout


def install(source, venv, *options):
    run(uv.find_uv_bin(), "venv", "--quiet", "--no-project", "--python", sys.executable, venv)
    run(
        uv.find_uv_bin(),
        "pip",
        "install",
        "--quiet",
        "--python",
        venv,
        "-c",
        SHIPPED / "requirements.lock",
        source,
        *options,
    )
    return venv


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The work tree's files as a wheel, and as a repository."""
    folder = tmp_path_factory.mktemp("sources")
    for name in git(SHIPPED, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (SHIPPED / name).is_file():
            (folder / "repository" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SHIPPED / name, folder / "repository" / name)
    git(folder / "repository", "init", "--quiet")
    commit_all(folder / "repository")
    run(uv.find_uv_bin(), "build", "--quiet", "--out-dir", folder / "dist", folder / "repository")
    return {"wheel": next(folder.glob("dist/*.whl")), "git": f"git+{(folder / 'repository').as_uri()}"}


@pytest.mark.parametrize(
    "source, sizes",
    [
        pytest.param("wheel", SHORT, id="short"),
        *(pytest.param(source, [], id=source, marks=pytest.mark.acceptance) for source in ("wheel", "git")),
    ],
)
def test_it_runs_the_default_smoke_and_an_own_environment_in_a_users_project(sources, source, sizes, tmp_path):
    project = tmp_path / "Zoë's project"
    (project / "conf").mkdir(parents=True)
    git(project, "init", "--quiet")
    (project / "tasks.py").write_text("raise SystemExit('the user has a tasks.py')\n")
    (project / "conf" / "smoke.yaml").write_text("another: program\n")
    tools = install(sources[source], project / ".venv", "pytest") / "bin"

    run(tools / "rollproof", "env", "new", "my-quiz", cwd=project)
    run(tools / "python", "-m", "pytest", "-q", "envs/my-quiz", cwd=project)
    assert "PASS" in run(tools / "rollproof", "audit", "env=my-quiz", "hardware=cpu", cwd=project)
    run(
        tools / "python",
        "-m",
        "flows.smoke",
        "env=wikispeedia",
        "harness=rlm",
        "hardware=cpu",
        "run.dir=run",
        *sizes,
        cwd=project,
    )
    smoked = Folder(project / "run")
    assert smoked.summary["verdict"] == "pass" and smoked.metrics["train/episodes"] == (2 if sizes else 32)
    assert ".rollproof" not in git(project, "status", "--short")
    assert (smoked.path / "report.html").stat().st_size > 10_000


def test_a_git_url_installs_the_same_files_as_the_wheel(sources, tmp_path):
    def files(name):
        (site,) = install(sources[name], tmp_path / name, "--no-deps").glob("lib/*/site-packages")
        found = (file for file in site.rglob("*") if file.is_file() and file.parent.suffix != ".dist-info")
        return {file.relative_to(site): file.read_bytes() for file in found if file.suffix != ".pyc"}

    installed = files("git")
    assert installed == files("wheel") and Path("rollproof/shipped/conf/smoke.yaml") in installed
