"""The agent's shell and its container's limits, in real containers."""

import asyncio

import pytest

from envkit import OptionsError, ToolError
from terminal_bench.limits import Limits
from terminal_bench.output import KEPT_BYTES
from tests.terminal_bench.folders import write_task

pytestmark = pytest.mark.servers

TRANSCRIPT = [
    ("pwd; id -u", "/app\n0\n"),
    ("mkdir 'a b'; cd 'a b'; export A=$'x\\ny'; b=2; c=(1 '2 3'); f() { echo f$1; }; umask 077", "[no output]"),
    ('pwd; printenv A; echo $b "${c[1]}"; f 1; umask', "/app/a b\nx\ny\n2 2 3\nf1\n0077\n"),
    ("b=3; echo out; echo err >&2; exit 7", "out\nerr\n[exit status 7]"),
    ("set -eu; IFS=:; b=4; false; b=5", "[exit status 1]"),
    ("false; echo $b; cd - >/dev/null; pwd; unset HOME", "4\n/app\n"),
    ("echo ${HOME-unset}; cat; read line; echo $?", "unset\n1\n"),
    ("trap 'kill 0' EXIT; exec >&- 2>&-", "[exit status 143]"),
    ("sleep 1000 & job=$!", "[no output]"),
    ("kill -0 $job && printf 'ü\\xff, no newline'", "ü\ufffd, no newline"),
    ("cat <<'E'\n$b `x`\nE", "$b `x`\n"),
    ("", "[no output]"),
]


async def test_the_shell_keeps_its_state_through_whatever_is_typed(start, tmp_path):
    write_task(tmp_path)
    async with start() as session:
        for command, expected in TRANSCRIPT:
            assert await session.shell(command) == expected, command
        for broken in ("echo 'unclosed", "if then", "echo $(", "}"):
            assert (await session.shell(broken)).endswith("[exit status 2]")
        for endless in ("echo so far; while :; do :; done", "echo so far; trap '' TERM INT; sleep 1000 | cat"):
            assert (await session.shell(endless, timeout=1)).startswith("so far\n[stopped after 1 s")
        assert await session.shell("kill -0 $job && echo $b") == "4\n"
        assert "the shell died" in await session.shell("kill -9 -1")
        assert await session.shell("echo $b") == "4\n"
        assert await asyncio.gather(session.shell("sleep 0.1; echo 1"), session.shell("echo 2")) == ["1\n", "2\n"]
        with pytest.raises(ToolError):
            await session.shell("echo \0")
        assert (await session.score()).metrics == {"command_timeouts": 2, "isolated": False}


async def test_a_memory_hog_and_a_gigabyte_of_output_leave_the_episode_going(start, tmp_path, monkeypatch):
    monkeypatch.chdir(write_task(tmp_path))
    async with start() as session:
        assert "exit status 137" in await session.shell("head -c 512M /dev/zero | tail")
        output = await session.shell("echo first; yes | head -c 1G; echo last", timeout=600)
        assert output.startswith("first\ny\n") and output.endswith("y\nlast\n") and "bytes left out" in output
        assert len(output) < 3 * KEPT_BYTES
        await session.shell("touch done")
        assert (await session.score()).reward == 1
    assert not (tmp_path / "task/oom").exists()


async def test_a_process_flood_is_capped_and_its_episode_is_scored(start, tmp_path):
    write_task(tmp_path)
    async with start(processes=48) as session:
        flood = "for (1..500) { $pid = fork // last; exec qw(sleep 1000) if !$pid; push @all, $pid }"
        assert 30 < int(await session.shell(f"touch done; perl -e '{flood} print kill 9, @all'")) < 48
        await session.shell("for _ in {1..500}; do sleep 1000 & done", timeout=1)
        assert (await session.score()).reward == 1


async def test_scoring_does_not_wait_for_a_running_command(start, tmp_path):
    write_task(tmp_path)
    async with start() as session:
        await session.shell("touch done")
        running = asyncio.create_task(session.shell("sleep 100000; rm done", timeout=100000))
        await asyncio.sleep(0.1)
        assert (await session.score()).reward == 1
        await running
        assert await session.shell("touch more") == "[the episode is over]"


async def test_limits_that_do_not_hold_are_refused(start, tmp_path, monkeypatch):
    write_task(tmp_path)
    monkeypatch.setattr(Limits, "flags", ["--pids-limit=1024"])  # as a runtime that ignores the others
    with pytest.raises(OptionsError, match=r"did not limit CPU and memory.*enforce_limits=false"):
        async with start():
            pass


async def test_the_container_gets_the_tasks_settings_and_nothing_else(start, tmp_path, monkeypatch):
    for name in ("HOST_ONLY", "https_proxy", "ALLOWED", "KEY"):
        monkeypatch.setenv(name, f"value-of-{name}")
    test = '#!/bin/bash\necho "{\\"reward\\": 1, \\"uid\\": $UID, \\"key\\": ${#KEY}}" > /logs/verifier/reward.json'
    write_task(
        tmp_path,
        files={"tests/test.sh": test},
        agent='user = "nobody"',
        verifier='user = 1\nenv = { KEY = "${KEY}" }',
        environment='cpus = 0.5\nworkdir = "/new dir"\nenv = { A = "a $b", B = "${HOST_ONLY:-default}" }',
    )
    async with start(variables=["ALLOWED"], secrets=["KEY"]) as session:
        assert await session.shell('whoami; pwd; echo "$A $B"') == "nobody\n/new dir\na $b default\n"
        assert await session.shell("env | grep value-of") == "ALLOWED=value-of-ALLOWED\n"
        assert await session.shell("ls /sys/class/net") == "lo\n"
        assert str(tmp_path) not in await session.shell("cat /proc/mounts")
        assert "50000" in await session.shell("cat /sys/fs/cgroup/{cpu.max,cpu/cpu.cfs_quota_us}")
        metrics = (await session.score()).metrics
        assert (metrics["uid"], metrics["key"]) == (1, len("value-of-KEY"))


async def test_a_phase_may_have_another_network(start, tmp_path):
    test = '#!/bin/bash\n[ "$(ls /sys/class/net)" = lo ]\necho $(($? == 0)) > /logs/verifier/reward.txt'
    write_task(tmp_path, files={"tests/test.sh": test}, network="public", verifier='network_mode = "no-network"')
    async with start() as session:
        assert len((await session.shell("ls /sys/class/net")).split()) == 2
        assert (await session.score()).reward == 1
