"""What is refused, and how tasks are named and split."""

import functools
import json
import socket
import subprocess
from pathlib import Path

import pytest

from rollproof.errors import ConfigError
from tests.scripted import play
from tests.verifiers.hosting import hosted, on_older, player, python_of

pytestmark = pytest.mark.servers

JUDGED = {"taskset": "programs", "runtime": "subprocess", "refused_hosts": ["localhost"]}
REFUSED = {
    "several agents (red, blue)": {"taskset": "duel"},
    "image_url": {"taskset": "capitals", "options": {"pictures": True}},
    "trust_model_code": {"taskset": "capitals", "harness": "bash"},
    "runs() uses the runtime": {"taskset": "programs"},
    "would call localhost": JUDGED,
    "does not accept env.args": {"taskset": "capitals", "options": {"steam": "zo"}},
}
ACCEPTED = {
    "plain": {"taskset": "capitals"},
    "reordered": {"taskset": "capitals", "options": {"backwards": True}, "eval_options": {"stem": "zo"}},
    "two tasksets": {"taskset": "capitals", "eval_taskset": "lockers"},
    "boxed": {"taskset": "boxed", "harness": "bash"},
    "unboxed": {"taskset": "boxed", "runtime": "subprocess"},
    "named judge": JUDGED | {"options": {"task": {"judge": {"base_url": "http://localhost/v1"}}}},
}
REMOTE = {"taskset": "graded", "options": {"last_scoring": "remote"}}
BARE = {"type": "custom", "import_path": "graded.Bare"}
SINCE_0_5 = {
    "graded": {"taskset": "graded"},
    "remote": REMOTE,
    "brought home": REMOTE | {"config": {"agent": {"scoring": {"runtime": {"type": "docker"}}}}},
    "bare": {"taskset": "graded", "harness": "bash", "runtime": BARE},
    "judged": {"taskset": "graded", "options": {"last_scoring": "judged"}, "refused_hosts": ["localhost"]},
}


@functools.cache
def load_each(release):
    cases = REFUSED | ACCEPTED | ({} if release else SINCE_0_5)
    command = [python_of("capitals", release), "-P", Path(__file__).with_name("load_each.py"), json.dumps(cases)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


@pytest.fixture(params=[None, on_older()])
def loaded(request):
    return load_each(request.param)


@pytest.mark.parametrize("named", REFUSED)
def test_it_is_refused_by_name(loaded, named):
    assert named in loaded[named]["refused"]


def test_a_tasks_own_scoring_and_a_custom_runtime_are_guarded_too():
    loaded = load_each(None)
    assert "graded.Remote's cloud" in loaded["remote"]["refused"] and "refused" not in loaded["brought home"]
    assert "would call localhost" in loaded["judged"]["refused"]
    assert "trust_model_code" in loaded["bare"]["refused"]


def test_validate_is_called_if_the_task_has_one(loaded):
    assert (loaded["plain"]["valid"], loaded["named judge"]["valid"]) == (True, None)


def test_validate_sees_what_setup_left():
    assert load_each(None)["graded"]["valid"] is True


def test_the_runtime_is_the_users_or_else_the_packages_or_else_local(loaded):
    runtimes = [loaded[name]["runtime"] for name in ("unboxed", "boxed", "plain", "named judge")]
    assert runtimes == ["subprocess", "docker", "subprocess", "subprocess"]


def test_ids_survive_reordering_and_eval_can_have_its_own_tasks(loaded):
    plain, reordered, two = (loaded[name] for name in ("plain", "reordered", "two tasksets"))
    assert (plain["held_out"], reordered["held_out"]) == ("by hash", "as given")
    assert len(plain["train"]) + len(plain["eval"]) == 36 == len(reordered["train"])
    assert reordered["train"] == plain["train"] | plain["eval"] == two["train"]
    assert {task["fields"]["word"][:2] for task in reordered["eval"].values()} == {"zo"}
    assert {task["fields"]["number"] for task in two["eval"].values()} == set(range(1, 41))


async def one_episode(environment, split, renderer):
    (task,) = await environment.tasks(split, 1, 0)
    replies = lambda text: "Hello." if "clerk" in text else player(text)  # noqa: E731
    return await play(replies, task, environment=environment, renderer=renderer)


async def test_a_judge_may_use_neither_the_policy_nor_a_host_that_was_not_named(renderer, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as judge:
        unnamed = {"fault": "judged", "judge_port": judge.getsockname()[1]}
        args = {"options": {"fault": "self_judged"}, "eval_options": unnamed, "refused_hosts": ["localhost"]}
        async with hosted(tmp_path, "ledger", **args) as environment:
            for split, named in (("train", "asks the policy's own client"), ("eval", "would call localhost")):
                with pytest.raises(ConfigError, match=named):
                    await one_episode(environment, split, renderer)
        judge.setblocking(False)
        with pytest.raises(BlockingIOError):
            judge.accept()


async def test_what_verifiers_lets_pass_is_an_error(renderer, tmp_path):
    args = {"options": {"fault": "brittle"}, "eval_options": {"fault": "chatty"}}
    async with hosted(tmp_path, "ledger", **args) as environment:
        for split, named in (("train", "reward function brittle"), ("eval", "agent's turns")):
            episode = await one_episode(environment, split, renderer)
            assert episode.reward is None and named in episode.error
