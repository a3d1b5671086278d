"""The tasks of an eval. They import no torch, which an API model does not need."""

from rollproof import runners
from rollproof.checks.verdict import Verdict
from rollproof.evaluation.evaluation import Evaluation
from tasks.policies import once

start_model = once(runners.start_model)


@once
async def screen_tasks(evaluation: Evaluation) -> None:
    await evaluation.screen()


@once
async def play_attempts(evaluation: Evaluation) -> None:
    await evaluation.play()


@once
async def score_attempts(evaluation: Evaluation) -> Verdict:
    return evaluation.conclude()
