import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rollproof.config import EnvSettings
from rollproof.errors import ConfigError
from rollproof.pins import resolve
from tests.pins.packages import pin_of, snapshot, write_package
from tests.pins.repos import commit_all, git, superproject


@pytest.fixture
def package(tmp_path: Path) -> Path:
    return write_package(tmp_path / "tiny")


def add_litter(folder: Path) -> None:
    for name in ("__pycache__/tiny.pyc", "tiny.egg-info/PKG-INFO", "build/lib/tiny.py", "any-name/pyvenv.cfg"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).touch()


def follow_advice(folder: Path, which: int) -> None:
    with pytest.raises(ConfigError, match=r"env\.path.*Restore it with .* env\.rev=worktree") as error:
        pin_of(folder)
    command = re.findall(r"`(.*?)`", str(error.value))[which]
    identity = "git -c user.name=Test -c user.email=test@example.invalid"
    subprocess.run(command.replace("git", identity, 1), shell=True, check=True)


def test_a_folder_is_known_by_its_content_alone(package: Path, tmp_path: Path) -> None:
    twin = write_package(tmp_path / "twin")
    add_litter(twin)
    (twin / "loop").symlink_to(twin)
    assert pin_of(twin).describe() == {"kind": "folder", "content_hash": pin_of(package).content_hash}


def test_every_kind_of_edit_changes_the_hash(package: Path) -> None:
    hashes = [pin_of(package).content_hash]
    (package / "code/build").mkdir(parents=True)
    for edit in (
        lambda: (package / "tiny.py").write_text("VALUE = 2\n"),
        lambda: (package / "tiny.py").chmod(0o755),
        lambda: (package / "tiny.py").rename(package / "tinz.py"),
        lambda: (package / "code/build/__init__.py").touch(),
    ):
        edit()
        hashes.append(pin_of(package).content_hash)
    assert len(set(hashes)) == 5


@pytest.mark.parametrize(("name", "message"), [("absent", "is not a folder"), (".", "has no pyproject.toml")])
def test_a_path_must_be_a_package(tmp_path: Path, name: str, message: str) -> None:
    with pytest.raises(ConfigError, match=rf"env\.path=.* {message}"):
        pin_of(tmp_path / name)


@pytest.mark.parametrize("text", ["a", "a>=1", "a==1.*", "a=1", "--pre", "a @ https://u:secret@example.invalid/a.whl"])
def test_a_requirement_must_be_exact(text: str) -> None:
    with pytest.raises(ConfigError, match=r"env\.requirement=.* exact version") as error:
        resolve(EnvSettings(entry="a:A", requirement=text))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize("subdirectory", ["", "packages/tiny"])
@pytest.mark.parametrize("initialised", [True, False])
def test_a_submodule_gives_the_recorded_commit_and_is_only_read(
    package: Path, tmp_path: Path, subdirectory: str, initialised: bool
) -> None:
    project = superproject(tmp_path, package, subdirectory, initialised)
    if initialised:
        add_litter(project.package)
        os.utime(project.package / "tiny.py", (1, 1))  # a plain `git status` would now rewrite the index
    before = snapshot(tmp_path)
    expected = {"kind": "submodule", "commit": project.commit, "repository": str(project.upstream)}
    assert pin_of(project.package).describe() == expected | ({"subdirectory": subdirectory} if subdirectory else {})
    assert snapshot(tmp_path) == before


def test_a_folder_beside_a_submodule_is_a_folder(package: Path, tmp_path: Path) -> None:
    project = superproject(tmp_path, package)
    assert pin_of(write_package(project.root / "envs/pinned-too")).kind == "folder"


def test_an_installed_package_is_a_folder_whatever_is_around_it(package: Path, tmp_path: Path) -> None:
    project = superproject(tmp_path, package)
    shipped = write_package(project.submodule / ".venv/lib/python3.11/site-packages/envs/tiny")
    assert pin_of(shipped).describe() == pin_of(package).describe()
    with pytest.raises(ConfigError, match=r"env\.rev needs a git repository"):
        pin_of(shipped, rev="HEAD")


def test_a_git_hooks_variables_do_not_redirect_it(
    package: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    project = superproject(tmp_path, package)
    monkeypatch.setenv("GIT_DIR", str(project.upstream / ".git"))
    assert pin_of(project.package).commit == project.commit


@pytest.mark.parametrize("name", ["tiny.py", "untracked.py"])
def test_a_dirty_submodule_is_refused_with_advice_that_works(package: Path, tmp_path: Path, name: str) -> None:
    project = superproject(tmp_path, package)
    (project.package / name).write_text("VALUE = 2\n")
    follow_advice(project.package, 0)
    assert pin_of(project.package).commit == project.commit


@pytest.mark.parametrize("advice", [0, 1], ids=["restore", "move"])
def test_a_submodule_off_its_pin_is_refused_with_advice_that_works(package: Path, tmp_path: Path, advice: int) -> None:
    project = superproject(tmp_path, package)
    (project.package / "tiny.py").write_text("VALUE = 2\n")
    newer = commit_all(project.submodule)
    follow_advice(project.package, advice)
    assert pin_of(project.package).commit == [project.commit, newer][advice]


def test_files_in_an_uninitialised_submodule_are_refused(package: Path, tmp_path: Path) -> None:
    project = superproject(tmp_path, package, initialised=False)
    (project.package / "tiny.py").touch()
    with pytest.raises(ConfigError, match="not initialised, but holds files"):
        pin_of(project.package)


@pytest.mark.parametrize(
    ("origin", "repository"),
    [
        ("https://me:secret@example.invalid/team/main.git", "https://example.invalid/team/upstream"),
        ("https://secret@example.invalid/team/main/", "https://example.invalid/team/upstream"),
        ("git@example.invalid:main.git", "git@example.invalid:upstream"),
    ],
)
def test_a_relative_url_follows_the_origin_without_its_credentials(
    package: Path, tmp_path: Path, origin: str, repository: str
) -> None:
    project = superproject(tmp_path, package, initialised=False)
    git(project.root, "remote", "set-url", "origin", origin)
    git(project.root, "clone", "--quiet", project.upstream, project.submodule)
    pin = pin_of(project.package)
    assert pin.describe()["repository"] == repository
    assert "secret" not in repr(pin)


def test_importing_it_is_light() -> None:
    code = "import sys, rollproof.pins; print(sorted({'torch', 'mlflow'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
