"""Independence in a stochastic environment. Episodes cannot be compared one by one, but their odds of winning can."""

import asyncio
import contextlib
import math

from rollproof.audit import agents
from rollproof.audit.bench import Bench
from rollproof.audit.player import CROWD_TASKS, Company
from rollproof.audit.take import Take
from rollproof.audit.wording import named, needs_solution, unless_errors
from rollproof.checks.finding import Finding
from rollproof.concurrency import together

CAUSE = "sessions share state: on the environment, a class or a module, or in a file named after the task"
FIX = "keep it in the session"
EPISODES = 64
"""The solution is played at least this often alone, and as often in company."""
SURE, SUSPECT = 1e-4, 0.01
"""How seldom chance alone may give a `fail`, and an `inconclusive`."""
_SCRIPTS = {"reference": agents.REFERENCE, "idle": agents.IDLE}
_SIBLINGS = ("reference", "idle", "reference")


async def independence(bench: Bench) -> Finding:
    if not (tasks := [take.task for take in await agents.reference(bench)]):
        opened = await agents.idle(bench)
        summary = "The environment is stochastic, so only a solution's wins could show the effect of company"
        return unless_errors(opened, needs_solution("independence", summary, opened[0]))
    alone: dict[str, list[Take]] = {agent: [] for agent in _SCRIPTS}
    crowded: dict[str, list[Take]] = {agent: [] for agent in _SCRIPTS}
    while len(alone["reference"]) < EPISODES:
        for start in range(0, len(tasks), CROWD_TASKS):
            crowd = [(agent, task) for task in tasks[start : start + CROWD_TASKS] for agent in _SIBLINGS]
            for name, turn in (("interleaved", asyncio.Lock()), ("simultaneous", contextlib.nullcontext())):
                company = Company(asyncio.Barrier(len(crowd)), turn, opening=asyncio.Lock())
                takes = await together(
                    bench.play(f"{name}-{agent}", task, _SCRIPTS[agent], company=company) for agent, task in crowd
                )
                for (agent, task), take in zip(crowd, takes, strict=True):
                    crowded[agent].append(take)
                    alone[agent].append(await bench.play(f"alone-{agent}", task, _SCRIPTS[agent]))
    findings = [_compare(bench, agent, alone[agent], crowded[agent]) for agent in _SCRIPTS]
    worst = min(findings, key=lambda finding: ("fail", "inconclusive", "pass").index(finding.status))
    return worst if worst.status == "fail" else unless_errors([*alone["reference"], *alone["idle"]], worst)


def _compare(bench: Bench, agent: str, alone: list[Take], crowded: list[Take]) -> Finding:
    """An upset is a solution that loses, or an idle agent that wins."""
    usual, upsets = (
        [take for take in takes if take.episode.error or bench.won(take) != (agent == "reference")]
        for takes in (alone, crowded)
    )
    chance = _chance(len(alone), len(usual), len(upsets))
    summary = (
        f"The {agent} agent {'loses' if agent == 'reference' else 'wins'} {len(upsets)} of {len(crowded)} episodes "
        f"in company and {len(usual)} alone (p={chance:.2g}; under {SURE:g} fails)"
    )
    if chance < SUSPECT or (upsets and not usual):
        summary += f", first on {named(upsets[0].task)}"
        if chance < SURE:
            return Finding("fail", summary, chance, SURE, upsets[0].place, CAUSE, FIX)
        fix = "look for state that sessions share, or raise audit.tasks to play more episodes"
        return Finding("inconclusive", summary, chance, SURE, upsets[0].place, fix=fix)
    if agent == "reference" and len(usual) > len(alone) / 2:
        return needs_solution("independence", f"{summary}: it wins too seldom to tell", usual[0])
    return Finding("pass", summary, chance, SURE)


def _chance(episodes: int, alone: int, crowded: int) -> float:
    """Of so many of the upsets falling in company, if company has no effect: Fisher's exact test, one-sided."""
    total = alone + crowded
    ways = sum(math.comb(episodes, n) * math.comb(episodes, total - n) for n in range(crowded, total + 1))
    return ways / math.comb(2 * episodes, total)
