"""`rollproof env`, in a user's own repository."""

import base64
import functools
import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml

from flows.cli.env import main
from flows.launch.compose import compose
from rollproof.errors import ConfigError, RunError
from rollproof.paths import SHIPPED
from rollproof.pins import entries, install, installed, resolve
from rollproof.pins.adding import split_source
from rollproof.scaffold import new_environment
from tests.pins.packages import pin_of, value_in, write_module
from tests.pins.repos import commit_all, git, repository

ENVIRONMENT = """\
import envkit
raise SystemExit("finding the entry must not run this")
class Base(envkit.Environment[envkit.Options]):
    def start(self, task): ...
class {name}(Base):
    def tasks(self, split, count, seed): ...
"""


@pytest.fixture
def upstream(tmp_path):
    folder = tmp_path / "their envs"
    for name in ("one", "two"):
        (write_module(folder / name, name) / "src" / name / "game.py").write_text(ENVIRONMENT.format(name=name.title()))
    repository(folder)
    git(folder, "tag", "v1")
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    git(tmp_path, "init", "--quiet", folder := tmp_path / "my project é")
    monkeypatch.chdir(folder)
    return folder


def pin(name):
    return resolve(compose([f"env={name}"]).env)


def everything(folder):
    """Git's store of objects only ever grows, and holds nothing that a user sees."""
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*") if "objects" not in path.parts}


def test_two_environments_share_a_submodule_and_its_bump(upstream, project, capsys):
    first = git(upstream, "rev-parse", "HEAD")
    write_module(upstream / "one", "one", value=2)
    second = commit_all(upstream)
    main(["add", "../their envs@v1", "--subdir", "one"])
    main(["add", f"{upstream}/", "--subdir", "./two/", "--name", "other"])
    config = yaml.safe_load((project / "conf/env/other.yaml").read_text())
    assert config == {"name": "other", "entry": "two.game:Two", "path": "envs/their envs/two"}
    assert (pin("one").commit, pin("other").commit) == (first, first)
    with pytest.raises(ConfigError, match="already holds that repository"):
        main(["add", f"{upstream}@main", "--subdir", "two"])
    main(["bump", "one", "main"])
    assert "It also holds other." in capsys.readouterr().out
    assert (pin("other").commit, value_in(install(pin("one")), "one")) == (second, 2)

    commit_all(project)
    git(project, "clone", "--quiet", project, clone := project.with_name("clone"))
    os.chdir(clone)
    main(["bump", "one", "v1"])
    assert (pin("one").commit, list((clone / "envs/their envs").iterdir())) == (first, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["../their envs"], "the root has no pyproject.toml .* has: one, two"),
        (["../their envs@v9", "--subdir", "one"], "v9 is no commit"),
        (["../absent"], "could not clone"),
        (["../their envs", "--subdir", "../one"], "inside the repository"),
        (["../their envs", "--subdir", "one", "--name", "../x"], "cannot be typed"),
        (["../their envs", "--subdir", "one", "--name", "wikispeedia"], "already an environment"),
        (["../their envs", "--subdir", "one", "--entry", "One"], "module:Class"),
        (["../their envs", "--subdir", "one"], "ignored"),
    ],
)
def test_a_failed_add_leaves_nothing_behind(upstream, project, arguments, message):
    (project / ".gitignore").write_text("envs/\n")  # git refuses at the very last step
    before = everything(project)
    with pytest.raises((ConfigError, RunError), match=message):
        main(["add", *arguments, *([] if "--subdir" in arguments else ["--name", "mine"])])
    assert everything(project) == before


def test_a_removed_submodule_can_be_added_again_from_a_subfolder(upstream, project):
    (project / "rl").mkdir()
    os.chdir(project / "rl")
    main(["add", str(upstream), "--subdir", "one"])
    commit_all(project)
    git(project, "rm", "--quiet", "-r", "rl/envs", "rl/conf")
    commit_all(project)
    (project / "rl").mkdir(exist_ok=True)
    os.chdir(project / "rl")
    main(["add", str(upstream), "--subdir", "one"])
    assert pin("one").commit == git(upstream, "rev-parse", "HEAD")


def test_a_urls_credentials_are_used_and_never_stored(upstream, project, tmp_path, capsys):
    class Guarded(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}":
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    git(tmp_path, "clone", "--quiet", "--bare", upstream, "served/envs.git")
    git(tmp_path / "served/envs.git", "update-server-info")
    handler = functools.partial(Guarded, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"127.0.0.1:{server.server_port}/envs.git"
        try:
            with pytest.raises(RunError) as error:
                main(["add", f"http://me:hunter3@{address}", "--subdir", "one"])
            main(["add", f"http://me:hunter2@{address}@v1", "--subdir", "one"])
        finally:
            server.shutdown()
    assert pin("one").describe()["repository"] == f"http://{address}"
    assert "hunter" not in str(error.value) + capsys.readouterr().out
    assert [path for path, data in everything(project).items() if data and b"hunter" in data] == []


@pytest.mark.parametrize(
    ("url", "rev"),
    [
        ("git@example.invalid:team/envs.git", ""),
        ("git@example.invalid:envs", "feature/x"),
        ("ssh://git@example.invalid:2222/envs.git", "v1"),
        ("https://me:secret@example.invalid/envs", ""),
    ],
)
def test_only_an_at_sign_in_the_path_starts_a_rev(url, rev):
    assert split_source(f"{url}@{rev}" if rev else url) == (url, rev)


def test_the_shipped_environments_entries_are_found():
    for name in ("alphabet-sort", "reverse-text", "wikispeedia"):
        settings = compose([f"env={name}"]).env
        assert entries.find(Path(settings.path)) == [settings.entry]


def test_a_packages_entry_is_not_sought_in_the_packages_below_it(upstream, project):
    commit_all(write_module(upstream, "library"))
    with pytest.raises(ConfigError, match=r"found no subclass.* has: one, two"):
        main(["add", str(upstream), "--name", "mine"])


def test_a_new_environment_comes_with_its_next_commands(project, capsys):
    main(["new", "maze"])
    assert "rollproof audit env=maze" in capsys.readouterr().out
    assert pin("maze").folder == project / "envs/maze"


def test_a_bump_loses_no_work(upstream, project):
    main(["add", str(upstream), "--subdir", "one"])
    checkout = project / "envs/their envs"
    write_module(checkout / "one", "one", value=2)
    with pytest.raises(ConfigError, match="uncommitted changes"):
        main(["bump", "one", "v1"])
    own = commit_all(checkout)
    with pytest.raises(ConfigError, match="on no branch"):
        main(["bump", "one", "v1"])
    main(["bump", "one", "HEAD"])
    assert pin("one").commit == own
    main(["bump", "one", "v1"])
    assert own in git(checkout, "rev-list", "--glob=refs/*")


def test_the_list_has_a_row_for_each_state(upstream, project, capsys, own_home):
    def rows():
        capsys.readouterr()
        main(["list"])
        return {line.split()[0]: " ".join(line.split()[1:]) for line in capsys.readouterr().out.splitlines() if line}

    main(["add", str(upstream), "--subdir", "one"])
    (project / "conf/env/garbled.yaml").write_text("name: [")
    (project / "conf/env/lost.yaml").write_text("entry: a:A\npath: nowhere\n")
    install(pinned := pin("one"))
    found, submodule = rows(), f"submodule {pinned.commit[:12]}"
    assert [found[name] for name in ("one", "garbled", "lost")] == [f"{submodule} clean yes", *["? broken ?"] * 2]
    assert (found["lost:"], found["wikispeedia"][:6]) == ("env.path=nowhere is not a folder", "folder")
    (project / "envs/their envs/notes.txt").touch()
    assert rows()["one"] == f"{submodule} dirty ?"
    git(project, "submodule", "--quiet", "deinit", "--force", "--all")
    assert rows()["one"].startswith(f"{submodule} not initialised")
    assert not list(own_home.glob("pins/mirror-*"))


def test_prune_spares_what_is_recent_or_in_use(tmp_path, own_home, capsys):
    package = write_module(tmp_path / "tiny", "tiny")
    code = "import sys, rollproof.pins, tests.pins.packages as p; rollproof.pins.install(p.pin_of(sys.argv[1]))"
    command = [sys.executable, "-c", f"{code}; print(flush=True); input()", package]
    with subprocess.Popen(command, cwd=SHIPPED, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        main(["prune", "--days", "0"])
        assert "Kept tiny" in capsys.readouterr().out
        run.kill()
    main(["prune"])
    main(["prune", "--days", "0", "--dry-run"])
    assert "Would delete tiny" in capsys.readouterr().out
    assert installed(pin_of(package))
    os.utime(next(own_home.glob("pins/*.lease")), (0, 0))
    main(["prune"])
    assert (installed(pin_of(package)), list(own_home.glob("pins/*/"))) == (None, [])


def test_a_new_environment_can_be_added_from_its_repository(tmp_path, project):
    new_environment("quiz", tmp_path / "theirs")
    repository(tmp_path / "theirs")
    main(["add", "../theirs", "--subdir", "envs/quiz"])
    assert compose(["env=quiz"]).env.entry == "quiz:Questions"


def test_the_gitignore_around_the_home_takes_no_file_from_an_install(project, monkeypatch):
    monkeypatch.setenv("ROLLPROOF_HOME", str(project / ".rollproof"))
    (project / ".gitignore").write_text("*.jsonl\n")
    main(["new", "quiz"])
    assert list(install(pin("quiz")).python.parents[1].glob("lib/*/site-packages/quiz/tasks.jsonl"))


def test_a_bump_does_not_overwrite_an_ignored_file(upstream, project):
    (upstream / ".gitignore").write_text("*.csv\n")
    before = commit_all(upstream)
    main(["add", str(upstream), "--subdir", "one"])
    (mine := project / "envs/their envs/tasks.csv").write_text("mine")
    (upstream / ".gitignore").unlink()
    (upstream / "tasks.csv").write_text("theirs")
    commit_all(upstream)
    with pytest.raises(RunError, match=r"tasks\.csv"):
        main(["bump", "one", "main"])
    assert (mine.read_text(), pin("one").commit) == ("mine", before)


def test_add_names_a_file_that_is_in_a_folders_place(upstream, project):
    (project / "conf").touch()
    with pytest.raises(ConfigError, match=r"cannot make the folder .*conf"):
        main(["add", str(upstream), "--subdir", "one"])


def test_prune_leaves_folders_that_are_not_its_own(own_home):
    (own_home / "pins/my-notes").mkdir(parents=True)
    main(["prune", "--days", "0"])
    assert list(own_home.glob("pins/*")) == [own_home / "pins/my-notes"]
