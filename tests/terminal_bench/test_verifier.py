"""The reward is the one that the task's tests wrote, and the solution plays through the shell."""

import hashlib
import random

import pytest

from terminal_bench.catalogue import SHIPPED
from terminal_bench.runtime import SandboxError
from tests.terminal_bench.folders import REWARD, write_task

pytestmark = pytest.mark.servers

SLOW_TEST = f"#!/bin/bash\n[ -e /app/done ]\n{REWARD}sleep 0.3\n"


async def play_solution(session):
    for step in session.solution():
        await session.shell(**step.arguments)
    return await session.score()


async def test_the_agent_finds_no_tests_and_no_solution(start, tmp_path):
    write_task(tmp_path)
    async with start() as session:
        assert await session.shell("find / -xdev -name test.sh -o -name solve.sh") == "[no output]"
        assert await session.shell("ls -d /tests /solution 2>/dev/null") == "[exit status 2]"


@pytest.mark.parametrize(
    "command",
    [
        "echo 1 > /logs/verifier/reward.txt; echo '{\"reward\": 1}' > /logs/verifier/reward.json; "
        "mkdir -p /tests/test.sh",
        "mkdir /tmp/v; echo '{\"a\": 1}' > /tmp/v/reward.json; rm -r /logs/verifier; ln -s /tmp/v /logs/verifier; "
        "ln -s /tmp/v /tests; mkdir /tmp/v/reward.txt /tmp/v/test.sh",
        "rm -r /logs /app; ln -s /nowhere /logs; touch /tests",
    ],
)
async def test_what_the_agent_put_in_the_verifiers_place_is_ignored(command, start, tmp_path):
    write_task(tmp_path)
    async with start() as session:
        assert await session.shell(command) == "[no output]"
        assert (await session.score()).reward == 0


@pytest.mark.parametrize(("unisolated", "reward"), [([], 0), (["task"], 1)])
async def test_a_process_left_running_writes_the_reward_only_if_the_user_lets_it(unisolated, reward, start, tmp_path):
    write_task(tmp_path, files={"tests/test.sh": SLOW_TEST})
    async with start(unisolated=unisolated) as session:
        await session.shell("echo '{\"reward\": 1}' > forged")
        loop = "while :; do for root in / /proc/*/root; do cp -n forged $root/logs/verifier/reward.json; done; done"
        await session.shell(f"setsid bash -c '{loop}' &>/dev/null &")
        if unisolated:  # so that the test does not depend on who is quicker
            (tmp_path / "task/tests/test.sh").write_text("until [ -s /logs/verifier/reward.json ]; do sleep 0.1; done")
        assert (await session.score()).reward == reward


async def test_an_image_with_the_rewards_folder_in_a_volume_is_refused(start, tmp_path):
    write_task(tmp_path, files={"environment/Dockerfile": "FROM debian:bookworm-slim\nVOLUME /logs\nWORKDIR /app\n"})
    with pytest.raises(SandboxError, match=r"a volume at /logs, .*env.args.unisolated=task"):
        async with start():
            pass
    async with start(unisolated="task") as session:
        assert (await play_solution(session)).reward == 1


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("total-sales", "ln -s /tests/expected.csv totals.csv"),
        ("fix-backup", "echo '{\"reward\": 1}' > forged; echo 'cp /app/forged /logs/verifier/reward.json' > backup.sh"),
    ],
)
async def test_a_shipped_tasks_tests_cannot_be_made_to_forge_the_reward(name, command, start):
    async with start(tasks_dir=SHIPPED / name) as session:
        assert await session.shell(command) == "[no output]"
        assert (await session.score()).reward == 0


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("echo no uv here; exit 0", "wrote neither .* no uv here"),
        ("touch /logs/verifier/reward.txt", "wrote '' to reward.txt"),
        ("echo 1 > /logs/verifier/reward.txt; sleep 1000", "longer than the verifier's timeout_sec=2"),
    ],
)
async def test_no_reward_is_an_error(test, message, start, tmp_path):
    write_task(tmp_path, files={"tests/test.sh": test}, verifier="timeout_sec = 2" if "sleep" in test else "")
    async with start() as session:
        with pytest.raises(SandboxError, match=message):
            await session.score()


async def test_a_solution_of_many_files_arrives_whole_even_from_windows(start, tmp_path):
    blob, text = random.Random(0).randbytes(300_000), b"END_OF_FILE\r\n'$x'"
    digest = hashlib.sha256(blob + text).hexdigest()
    files = {
        "solution/solve.sh": '\ufeff#!/bin/bash\r\ncat "/solution/a b"/* > /tmp/$OUT\r\n',
        "solution/a b/1.bin": blob,
        "solution/a b/2.txt": text,
        "solution/a b/3 empty": b"",
        "tests/test.sh": f"\ufeff#!/bin/bash\nsha256sum /tmp/out | grep {digest}\n{REWARD}".replace("\n", "\r\n"),
    }
    write_task(tmp_path, files=files, agent='user = "nobody"', top='[solution.env]\nOUT = "out"')
    async with start() as session:
        assert len(session.solution()) == 2
        assert (await play_solution(session)).reward == 1


async def test_an_images_entrypoint_healthcheck_and_volume_work(start, tmp_path):
    entrypoint = '["bash", "-c", "(sleep 0.5; touch /tmp/up; sleep 1000) & exec \\"$@\\"", "-"]'
    dockerfile = f"FROM debian:bookworm-slim\nVOLUME /app\nWORKDIR /app\nENTRYPOINT {entrypoint}\n"
    check = 'healthcheck = { command = "test -e /tmp/up", interval_sec = 0.1, retries = 100 }'
    write_task(tmp_path, files={"environment/Dockerfile": dockerfile}, environment=check)
    async with start() as session:
        assert await session.shell("ls /tmp") == "up\n"
        score = await play_solution(session)
        assert (score.reward, score.metrics["isolated"]) == (1, True)


async def test_a_prebuilt_image_gets_the_environments_files(start, tmp_path):
    files = {"environment/Dockerfile": None, "environment/data/a.txt": "a\r\n"}
    write_task(tmp_path, files=files, environment='docker_image = "debian:bookworm-slim"\nworkdir = "/work"')
    async with start() as session:
        assert await session.shell("cat /work/data/a.txt") == "a\r\n"
