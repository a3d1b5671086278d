"""An eval's verdict says whether its score can be trusted, not whether the score is good."""

from collections.abc import Mapping, Sequence

from rollproof.audit.screen import Screening
from rollproof.checks.finding import Finding, Place, Result
from rollproof.checks.shares import errors_within, rewards_within
from rollproof.config import CheckSettings
from rollproof.evaluation.results import Attempt, Results

SCREEN_CHECKS = ("idle_reward", "reference_reward")
_NAMED = 10

Screened = Sequence[tuple[str, Screening]]


def eval_checks(
    settings: CheckSettings,
    attempts: Sequence[Attempt],
    results: Results,
    screenings: Mapping[str, Screening],
    reward_range: tuple[float, float],
) -> list[Result]:
    screened = [(task.name, screenings[task.task_id]) for task in results.tasks if task.task_id in screenings]
    findings = {
        "idle_reward": _sound(screened, "idle", "Doing nothing is scored, and misses full reward,"),
        "reference_reward": _sound(screened, "reference", "The reference solution earns full reward"),
        "errors_in_budget": errors_within({"the eval": attempts}, settings.error_share),
        "model_rewards_in_range": rewards_within(attempts, reward_range),
    }
    return [
        Result(name, "any_trainer", Finding("waived", settings.waive[name]) if name in settings.waive else finding)
        for name, finding in findings.items()
    ]


def _sound(screened: Screened, agent: str, holds: str) -> Finding:
    tried = [(name, found.faults[agent]) for name, found in screened if agent in found.faults]
    broken = [(name, fault) for name, fault in tried if fault]
    if not broken:
        return (
            Finding("pass", f"{holds} on {len(tried)} tasks") if tried else Finding("not_applicable", "None is given")
        )
    names = ", ".join(name for name, _ in broken[:_NAMED]) + (", ..." if broken[_NAMED:] else "")
    first = broken[0][1]
    return Finding(
        "fail",
        f"{len(broken)} of {len(tried)} tasks are broken, so their scores say nothing of the model: {names}",
        len(broken),
        0,
        Place(first.episode_id),
        first.problem,
        "mend them or leave them out; the results also give the reward without them",
    )
