"""The task that tells of a bisection's result."""

from rollproof.bisect.search import Bisection, short
from rollproof.report.markdown import text
from rollproof.report.terminal import say
from tasks.artifacts import show_in_prefect
from tasks.policies import once


@once
async def announce(found: Bisection) -> None:
    lines = [f"{trial.verdict}: {short(trial.commit)}: {trial.detail}" for trial in found.trials]
    evidence = [trial.run for trial in found.trials if [trial.commit] == found.suspects[-1:]]
    say("\n".join(["", *lines, "", found.headline, *(f"Its run: {run}" for run in evidence)]), stderr=False)
    await show_in_prefect("\n".join([text(found.headline), "", *(f"1. {text(line)}" for line in lines)]), "bisect")
