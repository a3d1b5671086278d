"""Each of the two screening checks answers for its own agent."""

from types import SimpleNamespace

import pytest

from rollproof.audit.screen import _judge
from rollproof.audit.take import Take
from rollproof.config import CheckSettings
from rollproof.envhost.client import Task
from rollproof.episode import EvalEpisode
from rollproof.evaluation.checks import eval_checks
from rollproof.evaluation.results import Attempt


def take(agent, reward):
    outcome = {"error": "The grader broke."} if reward == "error" else {"reward": reward}
    episode = EvalEpisode(episode_id=agent, task_id="t", stage="audit", step=0, group=0, **outcome)
    return Take(agent, Task("t", {}), episode)


@pytest.mark.parametrize(
    "idle, reference, statuses",
    [
        (0.0, 1.0, ["pass", "pass"]),
        (0.0, "error", ["pass", "fail"]),
        (1.0, 0.0, ["fail", "fail"]),
        (1.0, "error", ["fail", "fail"]),
        (1.0, None, ["fail", "not_applicable"]),
        ("error", 1.0, ["fail", "pass"]),
        ("error", "error", ["fail", "fail"]),
    ],
)
def test_a_check_passes_only_if_its_agent_was_scored_as_it_should_be(idle, reference, statuses):
    screening = _judge(take("idle", idle), None if reference is None else take("reference", reference), (0, 1))
    results = SimpleNamespace(tasks=[SimpleNamespace(name="t", task_id="t")])
    checks = eval_checks(CheckSettings(), [Attempt.of(take("model", 1.0).episode)], results, {"t": screening}, (0, 1))
    assert [check.finding.status for check in checks[:2]] == statuses
    for check, agent in zip(checks, ["idle", "reference"], strict=False):
        assert check.finding.status != "fail" or check.finding.place.episode_id == agent
