"""`env.rev`, on a submodule and on a monorepo's history."""

import shutil

import pytest

from rollproof.errors import ConfigError, RunError
from rollproof.pins import InstallError, commits_between, install, installed
from tests.pins.packages import pin_of, settings_of, snapshot, value_in, write_module
from tests.pins.repos import commit_all, git, repository, superproject


def work_tree(root):
    return {path: time for path, time in snapshot(root).items() if ".git" not in path.parts}


def advance(root, folder, value):
    write_module(folder, "tiny", value=value)
    return commit_all(root)


@pytest.fixture
def package(tmp_path):
    return write_module(tmp_path / "tiny", "tiny")


@pytest.mark.parametrize("initialised", [True, False])
def test_a_rev_is_fetched_and_the_work_tree_is_left_alone(package, tmp_path, initialised):
    project = superproject(tmp_path, package, initialised=initialised)
    upstream = project.upstream
    tagged = advance(upstream, upstream, 2)
    git(upstream, "tag", "--annotate", "--message", "Two", "v2")
    git(upstream, "switch", "--quiet", "--detach")
    git(upstream, "update-ref", "refs/pull/1/head", proposed := advance(upstream, upstream, 3))
    git(upstream, "switch", "--quiet", "main")
    if initialised:
        (project.package / "draft.py").touch()
    before = work_tree(project.root)
    revs = {"v2": tagged, "main": tagged, tagged[:8]: tagged, "pull/1/head": proposed, "v2~1": project.commit}
    assert {rev: pin_of(project.package, rev=rev).commit for rev in revs} == revs
    assert value_in(install(pin_of(project.package, rev=proposed))) == 3
    newest = advance(upstream, upstream, 4)
    assert pin_of(project.package, rev="main").commit == newest
    assert work_tree(project.root) == before
    for wrong in ("absent", "--all", "main:other"):
        with pytest.raises(ConfigError, match=f"{wrong} is no"):
            pin_of(project.package, rev=wrong)


def test_a_submodules_own_commits_win_over_its_remotes_branch(package, tmp_path):
    project = superproject(tmp_path, package)
    own = advance(project.submodule, project.submodule, 2)
    assert pin_of(project.package, rev="main").commit == own
    assert pin_of(project.package, rev="origin/main").commit == project.commit
    git(project.upstream, "branch", "--move", "main", "trunk")
    assert pin_of(project.package, rev="main").commit == own


def test_a_remote_that_is_gone_is_not_the_commits_fault(package, tmp_path):
    project = superproject(tmp_path, package)
    shutil.rmtree(project.upstream)
    with pytest.raises(RunError, match="could not fetch main") as error:
        pin_of(project.package, rev="main")
    assert not isinstance(error.value, InstallError)


def test_worktree_installs_a_dirty_submodule_and_claims_no_commit(package, tmp_path):
    (package / "src/tiny/gone.py").touch()
    project = superproject(tmp_path, package, "packages/tiny")
    (project.package / "src/tiny/gone.py").unlink()
    (project.package / "src/tiny/new.py").write_text("VALUE = 7\n")
    pin = pin_of(project.package, rev="worktree")
    facts, installation = pin.describe(), install(pin)
    assert (facts["worktree"], facts["based_on"], "commit" in facts) == ("true", project.commit, False)
    assert value_in(installation, "tiny.new") == 7
    assert not list(installation.python.parents[1].rglob("gone.py"))
    assert installed(pin_of(project.package, rev=project.commit)) is None
    (project.package / "src/tiny/new.py").write_text("VALUE = 8\n")
    assert installed(pin_of(project.package, rev="worktree")) is None


def test_a_monorepo_folder_is_keyed_by_content_at_any_commit(tmp_path):
    root = tmp_path / "mono repo"
    package = write_module(root / "envs/tiny", "tiny")
    (root / "shared.txt").write_text("Reached through a link.\n")
    (package / "src/tiny/data.txt").symlink_to("../../../../shared.txt")
    first = repository(root)
    installation = install(pin_of(package))
    (root / "unrelated.txt").touch()
    second = commit_all(root)
    assert installed(pin_of(package)) == installed(pin_of(package, rev="worktree")) == installation
    third = advance(root, package, 2)
    shutil.rmtree(package)
    before = snapshot(root)
    for commit in (first, second):
        pin = pin_of(package, rev=commit[:10])
        assert (pin.describe()["commit"], installed(pin)) == (commit, installation)
    assert value_in(install(pin_of(package, rev=third))) == 2
    assert snapshot(root) == before


def test_a_folder_outside_git_has_no_revs(package):
    with pytest.raises(ConfigError, match=r"env\.rev needs a git repository"):
        pin_of(package, rev="main")


def test_the_commits_between_two_revs_follow_first_parents(package):
    good = repository(package)
    git(package, "switch", "--quiet", "--create", "side")
    (package / "side.txt").touch()
    commit_all(package)
    git(package, "switch", "--quiet", "main")
    second = advance(package, package, 2)
    git(package, "merge", "--quiet", "--message", "Merge the side", "side")
    commits = commits_between(settings_of(package), good, "main")
    merge = git(package, "rev-parse", "HEAD")
    assert [(each.hash, each.subject) for each in commits] == [(second, "Change"), (merge, "Merge the side")]
    with pytest.raises(ConfigError, match="main is not an ancestor"):
        commits_between(settings_of(package), "main", good)


def test_a_branch_follows_its_remote_through_a_forced_push(package, tmp_path):
    project = superproject(tmp_path, package)
    git(project.upstream, "commit", "--quiet", "--amend", "--message", "Rewritten")
    assert pin_of(project.package, rev="main").commit == git(project.upstream, "rev-parse", "HEAD")
    newest = advance(project.upstream, project.upstream, 2)
    assert pin_of(project.package, rev="main").commit == newest


def test_steps_back_from_a_branch_start_at_the_remotes(package, tmp_path):
    project = superproject(tmp_path, package)
    commits = [advance(project.upstream, project.upstream, value) for value in (2, 3)]
    git(project.submodule, "pull", "--quiet")
    advance(project.upstream, project.upstream, 4)
    assert pin_of(project.package, rev="main~1").commit == commits[1]


@pytest.mark.parametrize("initialised", [True, False])
def test_a_branch_that_left_the_remote_does_not_stand_still(package, tmp_path, initialised):
    project = superproject(tmp_path, package, initialised=initialised)
    assert pin_of(project.package, rev="main").commit == project.commit
    git(project.upstream, "branch", "--move", "main", "trunk")
    for _ in range(2):
        with pytest.raises(RunError, match="refs/heads/main"):
            pin_of(project.package, rev="main")
