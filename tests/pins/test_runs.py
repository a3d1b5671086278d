"""Pins under real runs."""

import asyncio
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from flows.cli.env import main
from flows.launch.compose import compose
from flows.smoke import smoke
from rollproof import pins
from rollproof.config import EnvSettings
from rollproof.envhost.client import Environment
from rollproof.pins import content
from tests.command import TOY, TOY_ENV, Folder
from tests.pins.repos import commit_all, git, repository, superproject
from tests.scripted import TOYBOX

REPORTS_NUMPY = """
import numpy
Toybox.provenance = lambda self: {"numpy": numpy.__version__}
"""


def replace(file, old, new):
    file.write_text(file.read_text().replace(old, new))


async def test_each_run_of_a_bumped_submodule_carries_its_commit(prefect_server, tiny_folder, tmp_path, monkeypatch):
    async def run(name):
        sizes = [line for line in TOY if line not in TOY_ENV]
        overrides = ["hardware=cpu", "env=toys", *sizes, "train.steps=0", "run.traces=0", f"model.name={tiny_folder}"]
        await smoke(compose([*overrides, f"run.dir={tmp_path / name}"]))
        folder = Folder(tmp_path / name)
        return folder.mlflow_run.data.params["pins.env.commit"], "Say a" in str(folder.episodes("train")[0])

    content.copy(Path(TOYBOX.path), upstream := tmp_path / "toys")
    first = repository(upstream)
    git(tmp_path, "init", "--quiet", "project")
    monkeypatch.chdir(tmp_path / "project")
    main(["add", str(upstream), "--entry", TOYBOX.entry])
    assert await run("before") == (first, False)
    replace(upstream / "toybox/__init__.py", "Name a", "Say a")
    second = commit_all(upstream)
    main(["bump", "toys", "main"])
    assert await run("after") == (second, True)


async def test_two_pins_with_other_numpys_run_at_once_beside_the_trainers(tmp_path):
    def trainers_numpy():
        return subprocess.check_output([sys.executable, "-c", "import numpy; print(numpy.__version__)"], text=True)

    def trainers_packages():
        return {(each.name, each.version) for each in metadata.distributions()}

    async def start(rev):
        settings = EnvSettings(entry=TOYBOX.entry, path=str(project.package), rev=rev)
        installation = await asyncio.to_thread(pins.install, pins.resolve(settings))
        return Environment(settings, installation.python, tmp_path / f"{rev}.log")

    before, versions = (trainers_numpy(), trainers_packages()), ["2.3.5", "2.4.6"]
    project = superproject(tmp_path, Path(TOYBOX.path))
    with (project.upstream / "toybox/__init__.py").open("a") as module:
        module.write(REPORTS_NUMPY)
    pyproject, revs = (project.upstream / "pyproject.toml").read_text(), []
    for version in versions:
        needs = pyproject.replace('"rollproof-envkit"', f'"rollproof-envkit", "numpy=={version}"')
        (project.upstream / "pyproject.toml").write_text(needs)
        revs.append(commit_all(project.upstream))
    environments = await asyncio.gather(*map(start, revs))
    try:
        assert all(await asyncio.gather(*(each.tasks("train", 1, 0) for each in environments)))
        assert [each.provenance["numpy"] for each in environments] == versions
    finally:
        await asyncio.gather(*(each.close() for each in environments))
    assert (trainers_numpy(), trainers_packages()) == before
