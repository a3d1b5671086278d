"""Reading, selecting and splitting task folders. None of it needs a container."""

import asyncio
import json
import shutil
import subprocess

import pytest
from omegaconf import OmegaConf

from envkit import OptionsError
from rollproof.paths import SHIPPED
from terminal_bench import TerminalBench, TerminalBenchOptions
from terminal_bench.catalogue import SHIPPED as SHIPPED_TASKS
from terminal_bench.config import Sandbox
from terminal_bench.runtime import Runtime
from terminal_bench.slots import Slots
from terminal_bench.verifier import parse_reward
from tests.harbor import harbor_python  # noqa: F401
from tests.terminal_bench.folders import write_task

CANARY = "example-canary GUID 00000000-0000-0000-0000-000000000000"


def load(folder=None, **args):
    return TerminalBench(TerminalBenchOptions(tasks_dir=folder, **args))


def names(environment, split="eval"):
    return sorted(task.data["name"] for task in environment.tasks(split, 100, 0))


def test_the_shipped_tasks_fill_both_splits():
    environment = load()
    assert names(environment, "train") == ["count-errors", "fix-backup", "total-sales"]
    assert names(environment) == ["lock-keys", "rename-photos", "start-server"]
    assert environment.skipped() == {}
    assert len(names(load(eval_share=1))) == 6


def test_ids_follow_content_and_not_location(tmp_path):
    shutil.copytree(SHIPPED_TASKS, moved := tmp_path / "mes tâches" / "nested")
    before = {task.id for task in load(eval_share=1).tasks("eval", 6, 0)}
    assert {task.id for task in load(moved.parent, eval_share=1).tasks("eval", 6, 1)} == before
    (moved / "total-sales/tests/expected.csv").write_text("other")
    assert len({task.id for task in load(moved, eval_share=1).tasks("eval", 6, 0)} - before) == 1


@pytest.mark.parametrize(
    ("args", "selected"),
    [
        ({"names": "lock-keys"}, ["lock-keys"]),
        ({"names": ["*-s*", "fix-backup"], "exclude": "start*"}, ["fix-backup", "total-sales"]),
        ({"categories": "data-processing", "difficulties": ["Easy"]}, ["count-errors"]),
    ],
)
def test_tasks_are_selected(args, selected):
    assert names(load(eval_share=1, **args)) == selected


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"names": "lock-key"}, "no task matches 'lock-key'. Nearest: lock-keys"),
        ({"difficulties": "hard"}, "env.args.difficulties: no task matches"),
        ({"categories": "debugging", "difficulties": "easy"}, "selects no task"),
        ({"folder": SHIPPED / "nowhere"}, "is not a folder"),
        ({"folder": SHIPPED / "conf"}, "holds no task"),
    ],
)
def test_a_selection_of_nothing_is_refused(args, message):
    with pytest.raises(OptionsError, match=message):
        load(**args)


@pytest.mark.parametrize("file", ["instruction.md", "tests/check.py", "environment/notes.txt"])
def test_a_task_with_the_canary_is_scored_but_never_trained_on(file, tmp_path):
    write_task(tmp_path, "count-errors", {file: f"<!-- {CANARY} -->\n\nCreate /app/done.\n"})
    write_task(tmp_path, "fix-backup")
    environment = load(tmp_path)
    assert names(environment) == ["count-errors"]
    assert environment.catalogue.folders["count-errors"].instruction == "Create /app/done."
    with pytest.raises(OptionsError, match=r"canary, so they must not be trained on \(count-errors\)"):
        environment.tasks("train", 1, 0)
    assert names(load(tmp_path, exclude="count-errors"), "train") == ["fix-backup"]


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ({"files": {"environment/docker-compose.yaml": ""}}, "Docker Compose"),
        ({"top": '[[steps]]\nname = "one"'}, "several steps"),
        ({"network": "allowlist"}, "allowlist"),
        ({"verifier": 'network_mode = "allowlist"'}, "allowlist"),
        ({"verifier": "environment = {}"}, "separate verifier"),
        ({"environment": 'gpus = 1\nos = "windows"'}, "windows containers, a GPU"),
        ({"environment": 'mcp_servers = [{ name = "a" }]'}, "MCP servers"),
        ({"top": 'schema_version = "2.0"'}, "schema version 2.0"),
        ({"verifier": 'env = { KEY = "${PATH}" }'}, "needs the variable PATH"),
        ({"environment": 'memory = "2G"'}, "memory and memory_mb disagree"),
        ({"environment": 'allow_internet = "false"'}, "true or false"),
        ({"environment": 'docker_image = "--privileged"'}, "environment.docker_image"),
        ({"agent": "timeout_sec = -1"}, "agent.timeout_sec"),
        ({"top": "not toml"}, "task.toml: Expected '='"),
        ({"files": {"task.toml": None}}, "task.toml is missing"),
        ({"files": {"task.toml": None, "task.yaml": ""}}, "Terminal-Bench 1"),
        ({"files": {"instruction.md": "é".encode("cp1252")}}, "instruction.md is not UTF-8"),
        ({"files": {"instruction.md": f"# {CANARY}"}}, "instruction.md is empty"),
        ({"files": {"tests/test.sh": None}}, "tests/test.sh is missing"),
        ({"files": {"environment/Dockerfile": None}}, "neither"),
    ],
)
def test_a_task_that_cannot_run_is_listed_with_its_reason(task, reason, tmp_path):
    write_task(tmp_path, "odd", **task)
    with pytest.raises(OptionsError, match=f"odd: .*{reason}"):
        load(tmp_path)
    write_task(tmp_path, "fine")
    environment = load(tmp_path, eval_share=1)
    assert names(environment) == ["fine"]
    assert reason in environment.skipped()["odd"]


def test_a_link_cannot_bring_in_a_file_of_this_machine(tmp_path):
    (write_task(tmp_path) / "tests/stolen").symlink_to(__file__)
    with pytest.raises(OptionsError, match="tests/stolen is a link"):
        load(tmp_path)


def test_files_saved_on_windows_read_the_same(tmp_path):
    plain = load(path := write_task(tmp_path, files={"instruction.md": "Één.\nTwo.\n"})).catalogue.folders["task"]
    for file in (path / "task.toml", path / "instruction.md"):
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    saved = load(path).catalogue.folders["task"]
    assert (saved.config, saved.instruction) == (plain.config, "Één.\nTwo.")


def test_no_runtime_is_a_configuration_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OptionsError, match="needs Podman or Docker"):
        load().provenance()


def test_rewards_are_read():
    assert parse_reward("reward.txt", " 0.5\r\n").reward == 0.5
    assert parse_reward("reward.json", '{"accuracy": 1}').reward == 1
    score = parse_reward("reward.json", '{"style": 1, "reward": 0}')
    assert (score.reward, score.metrics) == (0, {"style": 1})


@pytest.mark.parametrize("name", ["reward.txt", "reward.json"])
@pytest.mark.parametrize("text", ["", "pass", "NaN", "1\n0", "{}", '{"a": 1, "b": 1}', '{"reward": "1"}', "[1]"])
def test_other_rewards_are_errors(name, text):
    with pytest.raises(ValueError):
        parse_reward(name, text)


async def test_containers_wait_for_room_in_turn():
    slots, open_now, seen = Slots(Runtime("podman", "", cpus=4, memory_mb=8000), None), set(), []

    async def hold(name, **sandbox):
        async with slots.hold(Sandbox(**sandbox)):
            open_now.add(name)
            seen.append("".join(sorted(open_now)))
            await asyncio.sleep(0.01)
            open_now.remove(name)

    small = {"cpus": 4, "memory_mb": 100}
    await asyncio.gather(hold("a", **small), hold("b", **small), hold("c", memory_mb=7000), hold("d", memory_mb=100))
    assert seen == ["a", "ab", "c", "d"]


def test_the_conf_file_and_the_manual_list_every_option():
    assert OmegaConf.load(SHIPPED / "conf/env/terminal-bench.yaml").args == TerminalBenchOptions().model_dump()
    manual = (SHIPPED / "docs/terminal-bench.md").read_text()
    assert [key for key in TerminalBenchOptions.model_fields if f"`{key}`" not in manual] == []


HARBOR_READS = """
import json, sys
from harbor.models.task.task import Task
for task in map(Task, sys.argv[1:]):
    print(json.dumps([task.instruction.strip(), task.config.model_dump(mode="json")]))
"""
OLDER = """version = "1.0"
unknown = 1
[agent]
timeout_sec = 900
user = 1000
[verifier]
network_mode = "public"
env = { A = "${UNSET:-b}" }
[environment]
docker_image = "owner/image:1"
memory = "1.5g"
storage = "10G"
cpus = 0.5
allow_internet = false
workdir = "/work"
healthcheck = { command = "true" }
"""


@pytest.mark.servers
def test_harbor_reads_the_same_tasks(harbor_python, tmp_path):  # noqa: F811
    write_task(tmp_path, "older", {"task.toml": OLDER, "instruction.md": f"# {CANARY}\n<!-- {CANARY} -->\n\n# Do\nit"})
    write_task(tmp_path, "bare", {"task.toml": ""})
    write_task(tmp_path, "both", environment="allow_internet = false", network="public")
    folders = [*load().catalogue.folders.values(), *load(tmp_path).catalogue.folders.values()]
    lines = subprocess.check_output([harbor_python, "-c", HARBOR_READS, *(folder.path for folder in folders)])
    assert len(folders) == 9
    for folder, (instruction, theirs) in zip(folders, map(json.loads, lines.splitlines()), strict=True):
        assert folder.instruction == instruction
        for table in ("agent", "verifier", "environment", "solution"):
            for key, ours in getattr(folder.config, table).model_dump().items():
                value = theirs[table][key]
                if value is None and key in ("cpus", "memory_mb", "gpus"):  # Harbor then sets no limit
                    continue
                assert ours == (str(value) if key == "user" and value else value), (folder.name, table, key)
