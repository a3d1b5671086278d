"""The same actions must give the same answers: when played again, and when played among other episodes."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass

from rollproof.audit import agents, odds
from rollproof.audit.bench import Bench, shared
from rollproof.audit.player import CROWD_TASKS, Company, Script
from rollproof.audit.take import Take
from rollproof.audit.wording import brief, error_of, named, needs_solution, unless_errors
from rollproof.checks.finding import Finding
from rollproof.concurrency import together

STOCHASTIC = Finding("not_applicable", "The environment declares itself stochastic")
RECHECKS = 32
"""How often an episode that differed in company is played alone again, in case it differs there too, but rarely."""


@dataclass(frozen=True)
class Replay:
    original: Take
    again: Take
    difference: str | None

    def __str__(self) -> str:
        return f"on {named(self.again.task)}, {self.difference} in {self.original.episode.episode_id}"


async def replay(bench: Bench) -> Finding:
    if bench.environment.stochastic:
        return STOCHASTIC
    replays = await _alone(bench)
    if not (changed := [each for each in replays if each.difference]):
        passed = Finding("pass", f"{len(replays)} replays gave the same observations and rewards", 0, 0)
        return unless_errors(await agents.ordinary(bench), passed)
    summary = f"{len(changed)} of {len(replays)} replays differ (none may): {changed[0]}"
    cause = "unseeded randomness, the clock, or state that an earlier episode left behind"
    fix = "seed from the task's data and keep state in the session, or set Environment.stochastic = True"
    return Finding("fail", summary, len(changed), 0, changed[0].again.place, cause, fix)


async def independence(bench: Bench) -> Finding:
    if bench.environment.stochastic or bench.sandboxes:
        return await odds.independence(bench)
    alone, crowded = await _alone(bench), await _in_company(bench)
    changed = [each for each in crowded if each.difference]
    if changed and not any(each.difference for each in alone):
        suspects = itertools.islice(itertools.cycle(changed), RECHECKS)
        alone += [await _replay(bench, "replay", each.original) for each in suspects]  # `replay` judges these too
    if unstable := next((each for each in alone if each.difference), None):
        summary = f"Episodes differ even when played alone, so the effect of company cannot be told: {unstable}"
        return Finding("inconclusive", summary, place=unstable.again.place, fix="make replays deterministic first")
    if not changed:
        originals = await agents.ordinary(bench)
        finding = Finding("pass", f"{len(crowded)} interleaved episodes agree with the same played alone", 0, 0)
        if not _could_differ(bench, originals):
            summary = "No scripted episode had an observation or a reward that shared state could change"
            finding = needs_solution("independence", summary, originals[0])
        return unless_errors(originals, finding)
    summary = f"{len(changed)} of {len(crowded)} episodes that repeat alone differ in company (none may): {changed[0]}"
    return Finding("fail", summary, len(changed), 0, changed[0].again.place, odds.CAUSE, odds.FIX)


def _could_differ(bench: Bench, takes: list[Take]) -> bool:
    """Episodes that all lose, and all hear the same or nothing, agree whatever the sessions share."""
    texts = {text for take in takes for text in take.observations}
    return any(map(bench.won, takes)) or len(texts) > 1 or len({take.episode.reward for take in takes}) > 1


@shared
async def _alone(bench: Bench) -> list[Replay]:
    return [await _replay(bench, "replay", take) for take in await agents.ordinary(bench) if not take.episode.error]


async def _in_company(bench: Bench) -> list[Replay]:
    """In rotation, which finds shared state every time, then all at once, which finds races inside a step."""
    originals = [
        take for take in (*await agents.reference(bench), *await agents.ordinary(bench)) if not take.episode.error
    ]
    tasks, replays = bench.tasks(), []
    for start in range(0, len(tasks), CROWD_TASKS):
        crowd = [take for take in originals if take.task in tasks[start : start + CROWD_TASKS]]
        for name, turn in (("interleaved", asyncio.Lock()), ("simultaneous", contextlib.nullcontext())):
            company = Company(asyncio.Barrier(len(crowd) or 1), turn)
            replays += await together(_replay(bench, name, take, company) for take in crowd)
    return replays


async def _replay(bench: Bench, name: str, original: Take, company: Company | None = None) -> Replay:
    script = Script(lambda _: original.actions, bool(original.answers("solution")), len(original.actions))
    again = await bench.play(f"{name}-{original.agent}", original.task, script, company=company)
    return Replay(original, again, _difference(original, again, bench.rounding))


def _difference(original: Take, again: Take, rounding: float) -> str | None:
    if again.episode.reward is None or original.episode.reward is None:
        return f"it ends in an error ({error_of(again)}), against none"
    pairs = [(f"the {key}", original.opening[key], again.opening[key]) for key in original.opening]
    observations = itertools.zip_longest(original.observations, again.observations)
    pairs += [(f"observation {number}", *pair) for number, pair in enumerate(observations, 1)]
    for what, before, now in pairs:
        if before != now:
            same = next((i for i, (a, b) in enumerate(zip(str(before), str(now), strict=False)) if a != b), 0)
            skip = max(0, same - 40)
            return f"{what} is {brief(str(now)[skip:])}, against {brief(str(before)[skip:])}"
    if abs(again.episode.reward - original.episode.reward) > rounding:
        return f"the reward is {again.episode.reward:g}, against {original.episode.reward:g}"
    return None
