"""Binary search over commits, some of which cannot be judged."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from pydantic import BaseModel

from rollproof.pins import Commit


class Trial(BaseModel):
    commit: Commit
    verdict: Literal["good", "bad", "skipped"]
    detail: str
    run: str | None = None


class Bisection(BaseModel):
    symptom: str
    """Completes "the first commit at which …"."""
    trials: list[Trial] = []
    """In the order in which they ran."""
    suspects: list[Commit] = []
    """The first bad commit is among these, oldest first. Several are left only by skipped commits."""
    problem: str = ""
    """Why there are none."""

    @property
    def headline(self) -> str:
        if not self.suspects:
            return f"No commit is named: {self.problem}"
        named = ", ".join(map(short, self.suspects))
        if len(self.suspects) == 1:
            return f"{named} is the first commit at which {self.symptom}."
        return (
            f"Skipped commits leave a range. The first at which {self.symptom} "
            f"is one of these {len(self.suspects)}: {named}."
        )


def short(commit: Commit) -> str:
    return commit.hash[:12] + (f" ({commit.subject})" if commit.subject else "")


async def search(commits: Sequence[Commit], symptom: str, attempt: Callable[[Commit], Awaitable[Trial]]) -> Bisection:
    """The first commit is said to be good, and the last bad. Neither is taken on trust."""
    found, good, bad = Bisection(symptom=symptom), 0, len(commits) - 1
    for index, expected in ((good, "good"), (bad, "bad")):
        found.trials.append(trial := await attempt(commits[index]))
        if trial.verdict != expected:
            turns_out = "cannot be judged" if trial.verdict == "skipped" else f"is {trial.verdict} too"
            found.problem = f"the {expected} end, {short(trial.commit)}, {turns_out}: {trial.detail}"
            return found
    skipped: set[int] = set()
    while left := [index for index in range(good + 1, bad) if index not in skipped]:
        index = left[len(left) // 2]
        found.trials.append(trial := await attempt(commits[index]))
        if trial.verdict == "skipped":
            skipped.add(index)
        else:
            good, bad = (index, bad) if trial.verdict == "good" else (good, index)
    found.suspects = list(commits[good + 1 : bad + 1])
    return found
