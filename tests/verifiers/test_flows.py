"""The audit, a smoke, its replay and a bisection, on real packages."""

import asyncio
import shutil
import subprocess

import pytest

from flows.bisect import bisect
from flows.launch import bisect_command
from flows.launch.compose import compose
from flows.replay import replay
from flows.smoke import smoke
from rollproof import audit
from rollproof.config import Settings
from tests.audit.auditing import audited, only
from tests.command import Folder
from tests.verifiers.hosting import PACKAGES, env_of


def waived(*kept):
    return [f"checks.waive.{name}=not under test" for name in audit.NAMES if name not in kept]


@pytest.mark.servers
async def test_the_audit_catches_a_forgeable_reward_and_a_task_that_fails_its_own_check(renderer, tmp_path):
    options = {"task": {"forgeable": True}}
    # Eval's answers are in lower case, so no reply wins there, and validate() rejects them.
    env = env_of("capitals", options=options, eval_options={"stem": "zo", "wrong_answers": True})
    checks = only("echo_reward", "reference_reward")
    settings = Settings.model_validate({"env": env, "audit": {"tasks": 1, "draw": 1}, "checks": checks})
    findings = await audited(settings, renderer, tmp_path)
    assert findings.named("fail") == ["reference_reward", "echo_reward"]
    assert "first with the prompt in a reply" in findings["echo_reward"].summary
    assert "validate() rejects 1 of 2 tasks" in findings["reference_reward"].summary


@pytest.mark.servers
async def test_a_healthy_package_passes_its_smoke_and_replays(prefect_server, tiny_folder, tmp_path):
    run, same, changed = (Folder(tmp_path / name) for name in ("run", "same", "changed"))
    solution = "env.args.solution=[{name:balance,arguments:{account:'{info[number]}'}},'{answer}']"
    sizes = ["train.steps=1", "train.tasks_per_step=2", "eval.tasks=2", "train.lr=1e-3", "checks.truncation_share=1"]
    given = ["env=verifiers", f"env.args.taskset={PACKAGES / 'ledger'}", solution, f"model.name={tiny_folder}", *sizes]
    given += ["hardware=cpu", "sampling.max_tokens=8", "checks.waive.reference_budgets=a random model needs no room"]
    await smoke(compose([*given, f"run.dir={run.path}"]), return_state=True)
    assert run.summary["verdict"] == "pass", run.summary["checks"]
    checks = ("idle_reward", "echo_reward", "reference_reward", "replay", "independence", "valid_rewards")
    assert {run.checks[name] for name in (*checks, "tokens_intact", "logprobs_agree")} == {"pass"}
    assert run.metrics["train/letters"] > 0 and run.metrics["eval/truncated/generation"] == 1

    for folder, change in ((same, []), (changed, ["+env.args.options.fault=brittle"])):
        await replay(compose([f"from={run.path}", f"run.dir={folder.path}", *change], "replay"), return_state=True)
    assert (same.summary["verdict"], changed.checks["same_episodes"]) == ("pass", "fail")


@pytest.mark.acceptance
@pytest.mark.parametrize("taskset", ["capitals", "tally", "lockers"])
async def test_a_taskset_is_sampled_as_the_trainer_reads_it(taskset, prefect_server, tiny_folder, tmp_path):
    given = ["env=verifiers", f"env.path={PACKAGES / 'shelf'}", f"env.args.taskset={taskset}", "hardware=cpu"]
    given += [f"model.name={tiny_folder}", "sampling.max_tokens=8", "checks.truncation_share=1", "warmup.steps=0"]
    given += ["train.steps=1", "train.tasks_per_step=1", "train.group_size=2", "train.lr=1e-3", "eval.tasks=1"]
    await smoke(compose([*given, *waived(), f"run.dir={tmp_path / 'run'}"]), return_state=True)
    run = Folder(tmp_path / "run")
    assert (run.checks["tokens_intact"], run.checks["logprobs_agree"], run.metrics["train/errors"]) == (
        "pass",
        "pass",
        0,
    )


@pytest.mark.acceptance
async def test_bisect_names_the_commit_that_pays_an_idle_agent(prefect_server, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()

    folder = shutil.copytree(PACKAGES / "ledger", tmp_path / "ledger")
    git("init")
    git("add", ".")
    git("commit", "-m", "Start")
    source = folder / "ledger.py"
    source.write_text(source.read_text().replace("float(_last(completion) == answer)", "1.0"))
    git("commit", "-am", "Pay everyone")
    given = ["env=verifiers", f"env.args.taskset={folder}", "hardware=cpu", "audit.tasks=1", *waived("idle_reward")]
    question = ["good=HEAD~1", "bad=HEAD", "flow=audit", "check=idle_reward"]
    (settings,) = await asyncio.to_thread(bisect_command.prepare, [*question, *given])
    state = await bisect(settings, return_state=True)
    assert state.name == "Found" and state.message.startswith(git("rev-parse", "HEAD")[:12])
