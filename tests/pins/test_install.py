import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from rollproof.config import EnvSettings
from rollproof.errors import ConfigError, RunError
from rollproof.paths import SHIPPED
from rollproof.pins import InstallError, content, install, installed, installer, pin_requirement, resolve
from tests.pins.packages import pin_of, snapshot, value_in, write_package
from tests.pins.repos import commit_all, git, superproject

pytestmark = pytest.mark.usefixtures("own_home")

HANGS_ONCE = """\
import os, pathlib, time, setuptools
mark = pathlib.Path({mark!r})
if not mark.exists():
    mark.write_text(str(os.getpid()))
    time.sleep(120)
setuptools.setup()
"""


@pytest.fixture
def package(tmp_path: Path) -> Path:
    return write_package(tmp_path / "tiny", "rollproof-envkit")


def test_a_folder_is_installed_once_and_again_after_an_edit(package: Path, own_home: Path) -> None:
    pin, source = pin_of(package), snapshot(package)
    assert installed(pin) is None
    assert not own_home.exists()
    with ThreadPoolExecutor() as racers:
        first, second = racers.map(install, [pin, pin])
    assert {"tiny==1.0", "rollproof-envkit==0.1.0"} < set(first.packages)
    assert snapshot(package) == source
    state = snapshot(first.python.parents[2])
    assert first == second == installed(pin) == install(pin_of(package))
    assert snapshot(first.python.parents[2]) == state

    (package / "tiny.py").write_text("VALUE = 2\n")
    assert (value_in(install(pin_of(package))), value_in(first)) == (2, 1)


def test_the_shipped_envkit_is_supplied_and_is_part_of_the_key(
    package: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    with (package / "pyproject.toml").open("a") as pyproject:
        pyproject.write('[tool.uv.sources]\nrollproof-envkit = { path = "../elsewhere", editable = true }\n')
    assert value_in(install(pin := pin_of(package))) == 1
    content.copy(installer.ENVKIT, edited := tmp_path / "envkit")
    monkeypatch.setattr(installer, "ENVKIT", edited)
    assert installed(pin)
    (edited / "envkit/more.py").touch()
    assert installed(pin) is None


def test_a_folder_edited_since_it_was_hashed_is_refused(package: Path) -> None:
    pin = pin_of(package)
    (package / "tiny.py").write_text("VALUE = 2\n")
    with pytest.raises(RunError, match="changed after this run recorded its hash"):
        install(pin)


def test_an_uninitialised_submodule_is_fetched_at_its_pin(package: Path, tmp_path: Path) -> None:
    (package / ".gitattributes").write_text("tiny.py export-ignore\n")
    project = superproject(tmp_path, package, "packages/tiny", initialised=False)
    (project.upstream / "packages/tiny/tiny.py").write_text("VALUE = 2\n")
    commit_all(project.upstream)
    before = snapshot(project.root)
    assert value_in(install(pin_of(project.package))) == 1
    assert snapshot(project.root) == before
    with pytest.raises(ConfigError, match=rf"env\.path=.*packages has no pyproject.toml at {project.commit[:12]}"):
        install(pin_of(project.package.parent))


def test_an_initialised_submodule_needs_no_remote_and_gives_only_committed_files(package: Path, tmp_path: Path) -> None:
    (package / ".gitignore").write_text("setup.py\n")
    project = superproject(tmp_path, package)
    (project.package / "tiny.py").write_text("VALUE = 2\n")
    commit_all(project.submodule)
    git(project.root, "add", "envs/pinned")
    (project.package / "setup.py").write_text("raise SystemExit('not in the commit')")
    shutil.rmtree(project.upstream)
    assert value_in(install(pin_of(project.package))) == 2


def test_a_commit_that_was_never_pushed_is_named(package: Path, tmp_path: Path) -> None:
    project = superproject(tmp_path, package, initialised=False)
    git(project.root, "update-index", "--cacheinfo", f"160000,{'1' * 40},envs/pinned")
    with pytest.raises(ConfigError, match=f"{'1' * 40} is no commit, tag or branch of .*upstream"):
        install(pin_of(project.package))


def test_a_requirement_gets_envkit_only_as_an_environment() -> None:
    pin = resolve(EnvSettings(entry="six:Six", requirement="six == 1.16.0"))
    assert pin.describe() == {"kind": "requirement", "requirement": "six==1.16.0"}
    assert {"six==1.16.0", "rollproof-envkit==0.1.0"} < set(install(pin).packages)
    assert install(pin_requirement("engine.requirement", "six==1.16.0", with_envkit=False)).packages == ["six==1.16.0"]


def test_a_conflict_gives_the_resolvers_reason(tmp_path: Path) -> None:
    pin = pin_of(write_package(tmp_path / "tiny", "pydantic<2"))
    with pytest.raises(InstallError, match=r"(?s)could not install tiny.*pydantic<2"):
        install(pin)
    assert installed(pin) is None


def test_a_killed_install_leaves_no_process_and_the_next_one_works(package: Path, tmp_path: Path) -> None:
    mark = tmp_path / "building"
    (package / "setup.py").write_text(HANGS_ONCE.format(mark=str(mark)))
    code = "import sys, rollproof.pins, tests.pins.packages as p; rollproof.pins.install(p.pin_of(sys.argv[1]))"
    with subprocess.Popen([sys.executable, "-c", code, package], cwd=SHIPPED) as run:
        while not mark.exists():
            assert run.poll() is None
            time.sleep(0.05)
        children = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(children) >= 3  # the lifeline, uv and the build
    _, alive = psutil.wait_procs(children, timeout=15)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    assert installed(pin_of(package)) is None
    assert value_in(install(pin_of(package))) == 1
