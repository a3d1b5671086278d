"""Images are made once, and no container outlives the environment's process, whenever that is killed."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import uuid

import psutil
import pytest

from envkit import OptionsError
from rollproof import pins
from rollproof.config import EnvSettings
from rollproof.envhost.client import Environment
from rollproof.errors import EpisodeError
from rollproof.paths import SHIPPED
from terminal_bench import TerminalBench, TerminalBenchOptions, runtime
from terminal_bench.owners import LABEL
from terminal_bench.runtime import SandboxError, cache
from tests.terminal_bench.containers import ARGS, BASE, eventually, left, podman
from tests.terminal_bench.folders import write_task

pytestmark = pytest.mark.servers

HOLD_ON = "setsid sleep 1000 9>/proc/1/fd/0 & "  # the first process never sees its stdin end


@pytest.fixture
def nap():
    """A command that only this test runs."""
    return f"sleep {1000 + uuid.uuid4().int % 10**9}"


def running(text):
    return [each for each in psutil.process_iter(["cmdline"]) if " ".join(each.info["cmdline"] or ()).startswith(text)]


def load(folder, **args):
    return TerminalBench(TerminalBenchOptions(**ARGS | {"tasks_dir": folder, "eval_share": 1} | args))


@pytest.fixture
async def hosted(base_image, tmp_path):
    def host():
        path, args = str(SHIPPED / "envs/terminal-bench"), ARGS | {"tasks_dir": str(tmp_path), "eval_share": 1}
        settings = EnvSettings(entry="terminal_bench:TerminalBench", path=path, args=args)
        return Environment(settings, pins.install(pins.resolve(settings)).python, tmp_path / "environment.log")

    yield (environment := host())
    await environment.close()


def builders():
    """Containers of builds, which carry no label."""
    names = podman("ps", "--all", "--external", "--format={{.Names}}").split()
    return {name for name in names if "working-container" in name}


@pytest.mark.parametrize(
    "phase",
    ["build", "agent", "copy", *(pytest.param(each, marks=pytest.mark.acceptance) for each in ("start", "verifier"))],
)
async def test_nothing_is_left_after_sigkill(phase, hosted, nap, tmp_path):
    files = {"tests/test.sh": nap}
    if phase == "build":
        files["environment/Dockerfile"] = f"FROM debian:bookworm-slim\nRUN {nap}\n"
    write_task(tmp_path, files=files)
    before = builders()
    (task,) = await hosted.tasks("eval", 1, 0)
    host = psutil.Process(hosted._process._process.pid)

    async def play():
        async with hosted.session(task) as session:
            await session.use("shell", {"command": HOLD_ON + (nap if phase == "agent" else "")})
            await session.score()

    def reached():
        if step := {"start": "run", "copy": "commit"}.get(phase):
            with contextlib.suppress(psutil.Error):
                return any(child.cmdline()[:2] == ["podman", step] for child in host.children(recursive=True))
            return False
        return running(nap)

    episode = asyncio.create_task(play())
    while not reached():
        assert not episode.done()
        await asyncio.sleep(0.005 if phase in ("start", "copy") else 0.2)
    helpers = host.children(recursive=True)
    os.kill(host.pid, signal.SIGKILL)
    with pytest.raises(EpisodeError):
        await episode
    eventually(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in helpers))
    eventually(lambda: left() == [] and running(nap) == [])
    eventually(lambda: builders() <= before)  # another worker's build ends by itself


async def test_a_container_ends_by_itself_if_its_guard_is_killed_too(hosted, tmp_path):
    write_task(tmp_path)
    async with hosted.session(*await hosted.tasks("eval", 1, 0)) as session:
        await session.use("shell", {"command": "sleep 1000 &"})
        assert left()
        host = psutil.Process(hosted._process._process.pid)
        groups = {os.getpgid(child.pid) for child in host.children()}
        for group in (*groups - {host.pid}, host.pid):
            os.killpg(group, signal.SIGKILL)
    eventually(lambda: left() == [])


async def test_the_next_run_sweeps_what_a_dead_one_left_and_nothing_else(start, tmp_path):
    write_task(tmp_path)
    async with start() as session:
        (cache() / "dead.podman").touch()
        dead = podman("create", f"--label={LABEL}=dead", "--network=none", BASE, "true").strip()
        load(tmp_path).provenance()
        assert subprocess.run(["podman", "container", "exists", dead]).returncode == 1
        assert await session.shell("echo alive") == "alive\n"


async def test_an_image_is_built_once_and_a_failed_build_costs_only_its_task(base_image, nap, tmp_path, capsys):
    for name, step in {"good": f"ENV A={uuid.uuid4()}", "bad": "COPY missing.txt .", "slow": f"RUN {nap}"}.items():
        files = {"environment/Dockerfile": f"FROM debian:bookworm-slim\n{step}\n"}
        write_task(tmp_path, name, files, environment="build_timeout_sec = 2" if name == "slow" else "")
    first, second = load(tmp_path), load(tmp_path)
    tasks = {task.data["name"]: task for task in first.tasks("eval", 3, 0)}

    async def play(environment, name):
        session = await environment.start(tasks[name])
        try:
            return await session.shell("echo ${#A}")
        finally:
            await session.close()

    plays = [(first, "bad"), (first, "bad"), (first, "slow"), (first, "good"), (first, "good"), (second, "good")]
    bad, again, slow, *good = await asyncio.gather(*(play(*each) for each in plays), return_exceptions=True)
    podman("rmi", await first.machine._images.of(first.catalogue.folders["good"]))
    assert good == ["36\n"] * 3
    assert isinstance(bad, SandboxError) and "missing.txt" in str(bad) and again is bad
    assert "took longer than build_timeout_sec=2" in str(slow) and running(nap) == []
    said = capsys.readouterr().out
    assert [said.count(f"Building {name}") for name in tasks] == [1, 1, 1]


async def test_an_image_is_built_again_for_another_value_of_its_argument(start, tmp_path, monkeypatch):
    dockerfile = f"FROM debian:bookworm-slim\nARG KIND\nENV BUILT=$KIND RUN={uuid.uuid4()}\n"
    write_task(tmp_path, files={"environment/Dockerfile": dockerfile})
    built, images = [], set()
    for value in ("one", "two"):
        monkeypatch.setenv("KIND", value)
        async with start(variables="KIND") as session:
            built.append(await session.shell("echo $BUILT"))
            images.add(await session._machine._images.of(session._folder))
    podman("rmi", *images)
    assert built == ["one\n", "two\n"]


async def test_where_crun_refuses_the_cgroups_runc_is_used_or_else_asked_for(start, tmp_path, monkeypatch):
    # What crun 1.8 says on a machine with cgroups of both versions. Podman and runc are real.
    refusal = "cgroups in hybrid mode not supported, drop all controllers from cgroupv2"
    (crun := tmp_path / "crun").write_text(f'#!/bin/sh\n[ "$1" = --version ] || {{ echo {refusal} >&2; exit 1; }}\n')
    crun.chmod(0o755)
    (conf := tmp_path / "conf").write_text(f'[engine]\nruntime = "crun"\n[engine.runtimes]\ncrun = ["{crun}"]\n')
    monkeypatch.setenv("CONTAINERS_CONF", str(conf))
    monkeypatch.setattr(
        runtime, "_LOCAL_CRUN_ON_V1", ["crun", podman("info", "-f={{.Host.CgroupsVersion}}").strip(), "false"]
    )
    write_task(tmp_path, files={"environment/Dockerfile": f"FROM debian:bookworm-slim\nRUN mkdir /app # {tmp_path}\n"})
    async with start() as session:
        await session.shell("touch /app/done; sleep 1000 &")
        score = await session.score()
    podman("rmi", await session._machine._images.of(session._folder))
    assert (score.reward, score.metrics["isolated"]) == (1, True)

    conf.write_text(f'{conf.read_text()}runc = ["{crun}"]\n')
    with pytest.raises(OptionsError, match=r"hybrid mode.*Install runc"):
        load(tmp_path).provenance()


async def test_a_name_without_a_registry_means_dockers_unless_it_is_local(base_image):
    source = load(None).machine._images._source
    assert await source("owner/absent:1") == "docker.io/owner/absent:1"
    assert await source(local := BASE.removeprefix("localhost/")) == local


async def test_a_failed_pull_names_the_image(start, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        image = f"127.0.0.1:{closed.getsockname()[1]}/task:1"
        write_task(tmp_path, environment=f'docker_image = "{image}"')
        with pytest.raises(SandboxError, match=f"Pulling {image} failed"):
            async with start():
                pass
