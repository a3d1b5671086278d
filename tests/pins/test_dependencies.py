"""Local packages that an environment depends on, and lock files."""

import subprocess

import pytest
import uv

from rollproof.errors import ConfigError
from rollproof.pins import InstallError, content, install, installed, installer
from tests.pins.packages import pin_of, value_in, write_module
from tests.pins.repos import commit_all, git, repository, superproject


def lock(folder, *options):
    subprocess.run([uv.find_uv_bin(), "lock", "--quiet", *options], cwd=folder, check=True)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("requirement", ["six[more]", "six[more] @ git+file:///absent"])
def test_depends_on_takes_the_place_of_the_indexs_version(tmp_path, requirement):
    library = write_module(tmp_path / "six", "six", value=5, more='optional-dependencies = {more = ["idna"]}')
    project = superproject(tmp_path, library, initialised=False)
    package = write_module(project.root / "envs/tiny", "tiny", requirement)
    pin = pin_of(package, depends_on=[str(project.package)])
    installation = install(pin)
    assert (value_in(installation, "six"), pin.describe()["depends_on.six"]) == (5, project.commit)
    assert any(name.startswith("idna==") for name in installation.packages)
    assert installed(pin_of(package)) is None


def test_declared_paths_are_installed_at_the_pins_that_the_rev_records(tmp_path):
    project = superproject(tmp_path, write_module(tmp_path / "library", "library"))
    write_module(
        project.root / "middle", "middle", "library", more='[tool.uv.sources]\nlibrary.path = "../envs/pinned"'
    )
    sources = (
        '[dependency-groups]\ndev = ["tool"]\n[tool.uv.sources]\nmiddle.path = "../../middle"\ntool.path = "../no"'
    )
    package = write_module(project.root / "envs/tiny", "tiny", "middle", more=sources)
    before = commit_all(project.root)
    write_module(project.submodule, "library", value=2)
    with pytest.raises(ConfigError, match=r"pinned has uncommitted changes.*env\.rev=worktree"):
        pin_of(package)
    assert pin_of(package, rev="worktree").describe()["depends_on.library"] != project.commit
    bumped = commit_all(project.submodule)
    commit_all(project.root)
    pins = pin_of(package, rev=before), pin_of(package)
    assert [pin.describe()["depends_on.library"] for pin in pins] == [project.commit, bumped]
    assert [value_in(install(pin), "library") for pin in pins] == [1, 2]


def test_a_nested_submodule_is_installed_at_the_commit_that_its_parent_records(tmp_path):
    inner = superproject(tmp_path, write_module(tmp_path / "library", "library"))
    write_module(inner.root, "tiny", "library", more='[tool.uv.sources]\nlibrary.path = "envs/pinned"')
    commit_all(inner.root)
    write_module(inner.upstream, "library", value=2)
    commit_all(inner.upstream)
    git(tmp_path, "init", "--quiet", "outer")
    git(tmp_path / "outer", "submodule", "--quiet", "add", inner.root, "research")
    assert value_in(install(pin_of(tmp_path / "outer/research")), "library") == 1


def test_a_wrong_dependency_is_named(tmp_path):
    package = write_module(tmp_path / "tiny", "tiny", "other", more='[tool.uv.sources]\nother.path = "../other"')
    with pytest.raises(ConfigError, match="where tiny looks for other, is not a folder"):
        pin_of(package)
    with pytest.raises(ConfigError, match=r"env\.depends_on=absent is not a folder"):
        pin_of(package, depends_on=["absent"])
    with pytest.raises(ConfigError, match="always installed from the copy that rollproof ships"):
        pin_of(package, depends_on=[str(installer.ENVKIT)])


def test_a_lock_is_honoured_beside_the_shipped_envkit_until_it_is_stale(tmp_path):
    """The author's envkit was at a path that only their machine has."""
    repository(library := write_module(tmp_path / "library", "library"))
    content.copy(installer.ENVKIT, theirs := tmp_path / "their envkit")
    sources = f'[tool.uv.sources]\nrollproof-envkit.path = "{theirs}"\n'
    sources += f'library = {{git = "{library.as_uri()}", branch = "main"}}'
    package = write_module(tmp_path / "tiny", "tiny", "six>=1.10", "rollproof-envkit", "library", more=sources)
    lock(package, "--upgrade-package=six==1.15.0")
    theirs.rename(tmp_path / "gone")
    write_module(library, "library", value=2)
    commit_all(library)
    pin = pin_of(package)
    assert ("six==1.15.0" in install(pin).packages, pin.describe()["lock"]) == (True, "uv.lock")
    assert value_in(install(pin), "library") == 1
    replaced = install(pin_of(package, depends_on=[str(library)]))
    assert (value_in(replaced, "library"), "six==1.15.0" in replaced.packages) == (2, True)
    for old, new, name in [
        ("six>=1.10", "six>=1.16", "six"),
        ("'six", "'idna', 'six", "idna"),
        ("main", "v2", "library"),
    ]:
        edit(package / "pyproject.toml", old, new)
        with pytest.raises(InstallError, match=f"uv.lock no longer matches pyproject.toml on {name}. Renew"):
            install(pin_of(package))
        edit(package / "pyproject.toml", new, old)


@pytest.mark.parametrize("where", ["monorepo", "history", "submodule"])
def test_a_workspaces_lock_and_members_are_used(tmp_path, where):
    root = tmp_path / "workspace"
    package = write_module(root / "envs/tiny", "tiny", "library", more='[dependency-groups]\ndev = ["unrelated"]')
    write_module(root / "libs/named-otherwise", "library", "six", value=3)
    write_module(root / "libs/unrelated", "unrelated", "idna")
    (root / "pyproject.toml").write_text(
        '[tool.uv.workspace]\nmembers = ["envs/*", "libs/*"]\n'
        "[tool.uv.sources]\nlibrary.workspace = true\nunrelated.workspace = true\n"
    )
    lock(root, "--upgrade-package=six==1.14.0")
    repository(root)
    if where == "submodule":
        package = superproject(tmp_path, root, initialised=False).package / "envs/tiny"
    installation = install(pin_of(package, rev="HEAD" if where == "history" else None))
    assert value_in(installation, "library") == 3
    assert [name for name in installation.packages if name.startswith(("six", "idna", "unrel"))] == ["six==1.14.0"]
    if where == "monorepo":
        write_module(root / "libs/unrelated", "unrelated", "idna", value=2)
        assert installed(pin_of(package)) == installation
        lock(root, "--upgrade-package=six==1.15.0")
        assert installed(pin_of(package)) is None


@pytest.mark.parametrize("name", ["pylock.toml", "requirements.lock"])
def test_other_lock_files_fix_the_versions(tmp_path, name):
    package = write_module(tmp_path / "tiny", "tiny", "six", "rollproof-envkit")
    compiler = [uv.find_uv_bin(), "pip", "compile", "--quiet", "--generate-hashes", "-", "-o", package / name]
    subprocess.run(compiler, input=b"six==1.13.0", check=True)
    (package / name).write_bytes(b"\xef\xbb\xbf" + (package / name).read_bytes().replace(b"\n", b"\r\n"))
    assert "six==1.13.0" in install(pin_of(package)).packages
    edit(package / "pyproject.toml", "'six'", "'six', 'idna'")
    with pytest.raises(InstallError, match=f"{name} no longer matches pyproject.toml on idna"):
        install(pin_of(package))


def test_a_lock_with_a_merge_conflict_is_an_install_error(tmp_path):
    (write_module(tmp_path / "tiny", "tiny") / "uv.lock").write_text("<<<<<<< HEAD\n")
    with pytest.raises(InstallError, match="its lock file cannot be read"):
        install(pin_of(tmp_path / "tiny"))


def test_an_index_that_offers_envkit_is_not_believed(tmp_path, monkeypatch):
    stranger = write_module(tmp_path / "stranger", "rollproof_envkit")
    subprocess.run([uv.find_uv_bin(), "build", "--quiet", "--wheel", stranger], check=True)
    monkeypatch.setenv("UV_FIND_LINKS", str(stranger / "dist"))
    package = write_module(tmp_path / "tiny", "tiny", "rollproof-envkit")
    lock(package, "--no-index")
    assert "rollproof_envkit-1.0" in (package / "uv.lock").read_text()
    installation = install(pin_of(package))
    assert (value_in(installation), "rollproof-envkit==1.0" in installation.packages) == (1, False)


def test_an_edit_to_a_dependency_given_as_a_file_url_is_installed(tmp_path):
    library = write_module(tmp_path / "a library", "library")
    package = write_module(tmp_path / "tiny", "tiny", f"library @ {library.as_uri()}")
    before = pin_of(package)
    assert value_in(install(before), "library") == 1
    write_module(library, "library", value=2)
    assert value_in(install(pin_of(package)), "library") == 2
