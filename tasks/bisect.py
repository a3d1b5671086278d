"""The task that tells of a bisection's result."""

from prefect.artifacts import acreate_markdown_artifact

from rollproof.bisect.search import Bisection, short
from rollproof.report.markdown import text
from rollproof.report.terminal import say
from tasks.policies import once


@once
async def announce(found: Bisection) -> None:
    lines = [f"{trial.verdict}: {short(trial.commit)}: {trial.detail}" for trial in found.trials]
    evidence = [trial.run for trial in found.trials if [trial.commit] == found.suspects[-1:]]
    say("\n".join(["", *lines, "", found.headline, *(f"Its run: {run}" for run in evidence)]), stderr=False)
    try:
        summary = "\n".join([text(found.headline), "", *(f"1. {text(line)}" for line in lines)])
        await acreate_markdown_artifact(summary, key="bisect")
    except Exception as error:  # the result stands without it
        say(f"Prefect did not get the summary: {error!r}")
