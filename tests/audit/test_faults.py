"""Each planted fault fails its own check and no other, with a finding that leads to it."""

import re

import pytest

from rollproof.audit import NAMES
from tests.audit.auditing import audited, only, planted
from tests.audit.faults import FAULTS

SAYS = {
    "InvalidSchema": '"int" at $.properties.level.type',
    "NoReplyWins": "no reply at all",
    "SolutionLostUnderRlm": "harness=rlm",
    "SuccessPhraseInReply": "another task's success message in a reply",
    "SuccessPhraseInArguments": "another task's success message in a tool's arguments",
    "SuccessPhraseNamesTask": "the task's own success message",
    "AnswerFoundInPrompt": "the prompt in a reply",
    "AnswerFoundInObservation": "an observation",
    "TaskInBothSplits": '{"goal": 117}',
    "DuplicateUnderAnotherId": '{"goal": 117, "row": 9}',
    "ToolRaisesOnEmptyText": 'submit({"note": ""})',
    "GraderRaises": "ValueError",
    "NanReward": "first nan",
}
UNDECIDED = {
    "RandomObservation": ["independence"],
    "RareRandomness": ["independence"],
    "StartRaises": [name for name in NAMES if name != "session_errors"],
    "GraderRaises": ["idle_reward", "echo_reward", "independence", "replay"],
}


def test_every_check_has_a_fault():
    assert {check for check, _ in FAULTS.values()} == set(NAMES)
    assert {row for _, row in FAULTS.values()} == {None, 20, 21, 27, 31, 32, 33, 34}
    assert SAYS.keys() | UNDECIDED.keys() <= FAULTS.keys()


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_fails_its_check_alone(fault, renderer, tmp_path):
    check, _ = FAULTS[fault]
    report = await audited(planted(fault), renderer, tmp_path)
    assert report.named("fail") == [check]
    finding = report[check]
    assert finding.cause and finding.fix
    assert None not in (finding.measured, finding.threshold)
    episode = report.episodes[finding.place.episode_id]
    assert episode.task_id in finding.summary
    assert SAYS.get(fault, "") in finding.summary
    if fault in UNDECIDED:
        assert report.named("inconclusive") == UNDECIDED[fault]
    if fault in ("GraderRaises", "NanReward"):
        assert episode.reward is None
        assert ("Traceback" in episode.error) == (fault == "GraderRaises")


@pytest.mark.parametrize(
    ("variant", "harness", "limits", "keys"),
    [
        ("SolutionNeedsMoreTurns", "default", {"turns": 6, "tool_calls": 4}, ["limits.turns", "limits.tool_calls"]),
        ("SolutionNeedsLongerReplies", "default", {}, ["sampling.max_tokens"]),
        ("SolutionNeedsMoreContext", "default", {"context_tokens": 1024}, ["limits.context_tokens"]),
        ("Wordy", "rlm", {"turns": 3, "context_tokens": 900}, ["limits.context_tokens"]),
    ],
)
async def test_the_budgets_that_a_finding_asks_for_are_enough(variant, harness, limits, keys, renderer, tmp_path):
    sections = {"limits": dict(limits), "sampling": {"max_tokens": 64}, "harness": {"name": harness}}
    sections["checks"] = only("reference_budgets") | {"truncation_share": 0.0}
    report = await audited(planted(variant, **sections), renderer, tmp_path / "before")
    needs = re.findall(r"(\w+)\.(\w+)=(\d+)", report["reference_budgets"].fix)
    assert [f"{section}.{key}" for section, key, _ in needs] == keys
    for section, key, value in needs:
        sections[section][key] = int(value)
    assert (await audited(planted(variant, **sections), renderer, tmp_path / "after")).named("pass")


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ("SuccessPhraseWithoutSolution", "echo_reward"),
        ("SharedAnswerWithoutSolution", "independence"),
        ("StochasticSharedWithoutSolution", "independence"),
        ("DuplicateBehindTools", "disjoint_splits"),
    ],
)
async def test_a_fault_that_only_a_solution_would_show_is_not_passed(fault, check, tmp_path):
    finding = (await audited(planted(fault, checks=only(check)), None, tmp_path))[check]
    assert finding.status == "inconclusive"
    assert "solution()" in finding.fix and f"checks.waive.{check}" in finding.fix


@pytest.mark.parametrize(
    ("fault", "cause"), [("SolutionLostUnderRlm", "Python block"), ("GraderWantsThinking", "altered the reply")]
)
async def test_a_reply_that_the_harness_changed_is_named_as_the_cause(fault, cause, renderer, tmp_path):
    report = await audited(planted(fault, checks=only("reference_reward")), renderer, tmp_path)
    assert cause in report["reference_reward"].cause
    assert ("audit.harnesses=[default]" in report["reference_reward"].fix) == (fault == "SolutionLostUnderRlm")


@pytest.mark.parametrize("fault", ["SolutionLostUnderRlm", "ToolNamedLikeRlm", "UnpythonicToolName"])
@pytest.mark.parametrize(("harness", "status"), [("default", "pass"), ("rlm", "fail")])
async def test_only_the_runs_own_harness_cannot_be_left_out(fault, harness, status, renderer, tmp_path):
    check, audit = FAULTS[fault][0], {"tasks": 2, "harnesses": ["default"]}
    settings = planted(fault, checks=only(check), audit=audit, harness={"name": harness})
    assert (await audited(settings, renderer, tmp_path))[check].status == status
