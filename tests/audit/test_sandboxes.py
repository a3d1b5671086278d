"""An environment that declares sandboxes is audited with few episodes, which must still find its faults."""

import pytest

from tests.audit.auditing import PLANTED, audited, only, planted
from tests.audit.faults import FAULTS


def sandboxed(variant, count="2", **sections):
    args = {"variant": variant, "provenance": {"sandboxes": count}}
    return planted(variant, env=PLANTED | {"args": args}, audit={"tasks": 4}, **sections)


async def test_a_healthy_one_passes_on_few_episodes(renderer, tmp_path):
    report = await audited(sandboxed("Noisy"), renderer, tmp_path)
    assert report.named("fail", "inconclusive") == []
    tasks = [episode.task_id for episode in report.episodes.values()]
    assert len(set(tasks)) == 8
    assert sorted(map(tasks.count, set(tasks)))[:6] == [5] * 6
    assert len(tasks) < 100


@pytest.mark.parametrize(
    "fault",
    [
        "NoReplyWins",
        "SolutionLostUnderRlm",
        "SuccessPhraseInReply",
        "AnswerFoundInPrompt",
        "StateSharedBySiblings",
        "ToolRaisesOnUnicode",
        "ToolRaisesOnNestedZero",
        "RespondRaises",
    ],
)
async def test_a_fault_is_still_found(fault, renderer, tmp_path):
    check, _ = FAULTS[fault]
    report = await audited(sandboxed(fault, checks=only(check), engine={"concurrency": 1}), renderer, tmp_path)
    assert report.named("fail") == [check]


async def test_one_sandbox_cannot_show_independence(renderer, tmp_path):
    report = await audited(sandboxed("Adding", "1", checks=only("independence")), renderer, tmp_path)
    assert report.named("inconclusive") == ["independence"]


@pytest.mark.parametrize(("fault", "check"), [("WrongSolution", "reference_reward"), ("IdleWins", "idle_reward")])
async def test_every_broken_task_is_named(fault, check, renderer, tmp_path):
    report = await audited(sandboxed(fault, checks=only(check)), renderer, tmp_path)
    agent, reward = ("reference", 0) if check == "reference_reward" else ("idle", 1)
    broken = {each.task_id for name, each in report.episodes.items() if agent in name and each.reward == reward}
    assert len(broken) > 1
    assert [task for task in broken if task not in report[check].summary] == []
