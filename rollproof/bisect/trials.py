"""Runs an environment at one commit after another."""

import asyncio

from rollproof import pins
from rollproof.bisect.search import Bisection, Trial, search, short
from rollproof.bisect.symptoms import Symptom
from rollproof.config import EnvSettings, Settings
from rollproof.errors import ConfigError
from rollproof.pins.places import repository_of
from rollproof.pins.resolver import folder_of
from rollproof.report.terminal import say
from rollproof.subruns import Play, changed, reason


def commits_from(env: EnvSettings, good: str, bad: str) -> list[pins.Commit]:
    """With both ends."""
    if not (later := pins.commits_between(env, good, bad)):
        raise ConfigError(f"good={good} and bad={bad} are the same commit.")
    first = repository_of(folder_of(env)).at(good)
    return [pins.Commit(first.commit, first.git("log", "-1", "--format=%s", first.commit)), *later]


async def bisect(settings: Settings, good: str, bad: str, symptom: Symptom, play: Play) -> Bisection:
    async def attempt(commit: pins.Commit) -> Trial:
        try:
            run = await play(changed(settings, {"env.rev": commit.hash}))
        except Exception as error:
            why = "it does not install" if isinstance(error, pins.InstallError) else "its run broke"
            trial = Trial(commit=commit, verdict="skipped", detail=f"{why}: {reason(error)}")
        else:
            verdict, detail = symptom.judge(run)
            trial = Trial(commit=commit, verdict=verdict, detail=detail, run=str(run.folder))
        say(f"bisect: {short(commit)} is {trial.verdict}: {trial.detail}")
        return trial

    return await search(await asyncio.to_thread(commits_from, settings.env, good, bad), str(symptom), attempt)
