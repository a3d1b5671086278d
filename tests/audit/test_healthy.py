"""A healthy environment never fails, and a check passes only where it had something to check."""

import re

import pytest

from flows.launch.compose import compose
from rollproof.audit import NAMES
from rollproof.audit.run import audit
from rollproof.audit.wording import tally
from rollproof.checks.finding import Finding, Result
from rollproof.errors import ConfigError
from tests.audit.auditing import audited, host, only, planted
from tests.command import SNAP, needs_snap
from tests.scripted import play_all

NO_TOOLS = ["tool_schemas", "tool_arguments"]
NOT_APPLICABLE = {
    "Adding": [],
    "Unsolved": ["reference_reward", "reference_budgets"],
    "Dice": ["tool_schemas", "replay", "tool_arguments"],
    "OutOfTen": [],
    "Copying": ["tool_schemas", "echo_reward", "tool_arguments"],
    "Reading": [],
    "Relaying": [],
    "Choosing": [],
    "Endless": NO_TOOLS,
    "Builtins": [],
    "Noisy": ["replay"],
    "Quoting": [],
    "Computing": [],
    "UnsolvedAsking": ["tool_schemas", "reference_reward", "reference_budgets", "tool_arguments"],
    "UnsolvedReading": ["reference_reward", "reference_budgets"],
}
UNDECIDED = {
    "Unsolved": ["echo_reward"],
    "UnsolvedAsking": ["independence"],
    "UnsolvedReading": ["echo_reward"],
    "Dice": ["disjoint_splits"],
}
REAL_GRAPH = ["env=wikispeedia", "env.args.graph=snap", f"env.args.data_dir={SNAP}"]
SHIPPED = [
    pytest.param(["env=reverse-text"], id="reverse-text"),
    pytest.param(["env=alphabet-sort"], id="alphabet-sort"),
    pytest.param(["env=wikispeedia", "env.args.graph=mini"], id="mini"),
    pytest.param(REAL_GRAPH, id="snap", marks=needs_snap),
]


@pytest.mark.parametrize("variant", NOT_APPLICABLE)
async def test_a_quirk_is_not_a_fault(variant, renderer, tmp_path):
    report = await audited(planted(variant), renderer, tmp_path)
    assert report.named("fail") == []
    assert report.named("inconclusive") == UNDECIDED.get(variant, [])
    assert report.named("not_applicable") == NOT_APPLICABLE[variant]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.acceptance) for seed in range(1, 20))])
@pytest.mark.parametrize("overrides", SHIPPED)
@pytest.mark.parametrize("hardware", ["cpu", "gpu"])
async def test_the_shipped_environments_pass(hardware, overrides, seed, renderer, tmp_path):
    harness = "default" if seed % 2 else "rlm"
    settings = compose([*overrides, f"hardware={hardware}", f"harness={harness}", f"run.seed={seed}"])
    report = await audited(settings, renderer, tmp_path)
    assert report.named("fail", "inconclusive") == []
    assert report.named("not_applicable") == ([] if settings.env.name == "wikispeedia" else NO_TOOLS)
    if settings.env.name == "alphabet-sort":  # a prompt resembles its sorted names
        assert 0 < float(re.search(r"floor of ([\d.]+)", report["echo_reward"].summary)[1]) < 1


async def test_a_few_long_tasks_are_within_the_share(renderer, tmp_path):
    checks, tasks = only("reference_budgets"), {"tasks": 8}
    report = await audited(planted("SometimesLong", checks=checks, audit=tasks), renderer, tmp_path)
    assert (report["reference_budgets"].status, report["reference_budgets"].measured) == ("pass", 0.2)
    strict = planted("SometimesLong", checks=checks | {"truncation_share": 0.1}, audit=tasks)
    assert (await audited(strict, renderer, tmp_path / "strict")).named("fail") == ["reference_budgets"]


async def test_a_summary_does_not_use_up_a_step_of_the_solution(renderer, tmp_path):
    limits = {"turns": 6, "context_tokens": 900}
    settings = planted("Wordy", harness={"name": "rlm"}, limits=limits, checks=only("reference_budgets"))
    report = await audited(settings, renderer, tmp_path)
    assert report.named("pass") == ["reference_budgets"]
    episode = report.episodes["audit-budgets-0-0"]
    assert (episode.reward, episode.counts["compactions"]) == (1, 1)


@pytest.mark.parametrize(
    ("fault", "status"), [("SolutionNeedsMoreContext", "inconclusive"), ("SolutionNeedsMoreTurns", "fail")]
)
async def test_without_a_tokenizer_only_token_budgets_go_unchecked(fault, status, tmp_path):
    finding = (await audited(planted(fault, checks=only("reference_budgets")), None, tmp_path))["reference_budgets"]
    assert finding.status == status
    assert "token budgets were not checked" in finding.summary


async def test_a_waived_check_plays_no_episodes(tmp_path):
    report = await audited(planted("ToolKillsProcess", checks=only("idle_reward")), None, tmp_path)
    assert report.named("waived") == [name for name in NAMES if name != "idle_reward"]
    assert report["tool_arguments"].summary == "not under test"
    assert {name.split("-")[1] for name in report.episodes} == {"idle", "silent"}


async def test_with_everything_waived_the_environment_is_not_started(tmp_path):
    settings = planted("Adding", checks=only())
    results = await audit(settings, host(settings, tmp_path), {"train": [], "eval": []}, None, tmp_path)
    assert {result.finding.status for result in results} == {"waived"}
    assert list(tmp_path.iterdir()) == []


async def test_the_run_meets_no_state_that_the_audit_left(tmp_path):
    settings = planted("StateLeftBehind", checks=only("idle_reward"))
    environment = host(settings, tmp_path)
    tasks = {split: await environment.tasks(split, 1, 0) for split in ("train", "eval")}
    await audit(settings, environment, tasks, None, tmp_path)
    for again in (False, True):
        async with environment.session(tasks["train"][0]) as session:
            assert ("Again." in session.prompt) == again
    await environment.close()


async def test_a_summary_does_not_use_up_a_step_of_the_warm_up(renderer, tmp_path):
    environment = host(planted("Wordy"), tmp_path)
    options = {"harness": {"name": "rlm"}, "limits": {"context_tokens": 900}, "reference": True}
    (episode,) = await play_all([], [{"goal": 100}], environment=environment, renderer=renderer, **options)
    await environment.close()
    assert (episode.reward, episode.counts["compactions"]) == (1, 1)


async def test_a_reward_range_without_a_highest_reward_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="reward_range"):
        await audited(planted("Unbounded"), None, tmp_path)


@pytest.mark.parametrize(("share", "status"), [(0.1, "pass"), (0.0, "fail")])
async def test_an_answer_that_is_in_its_prompt_by_chance_is_within_the_share(share, status, tmp_path):
    settings = planted("LastNumber", checks=only("echo_reward"), audit={"tasks": 12, "echo_share": share})
    finding = (await audited(settings, None, tmp_path))["echo_reward"]
    assert (finding.status, finding.measured) == (status, 0.05)
    assert "3 of 60 tasks" in finding.summary


async def test_losses_by_chance_are_not_blamed_on_company(tmp_path):
    report = await audited(planted("Slippery", checks=only("independence")), None, tmp_path)
    assert report.named("pass") == ["independence"]


def test_the_progress_line_says_what_happened():
    statuses = {"a": "pass", "b": "inconclusive", "c": "waived", "d": "fail", "e": "waived"}
    results = [Result(name, "any_trainer", Finding(status, "")) for name, status in statuses.items()]
    assert tally(results) == "1 failed (d), 1 inconclusive (b), 1 passed, 2 waived"
    assert tally(results[-1:]) == "1 waived"
