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
from rollproof.envhost.client import Task

CAUSE = "sessions share state: on the environment, a class or a module, or in a file named after the task"
FIX = "keep it in the session"
EPISODES = 64
"""The solution is played at least this often alone, and as often in company."""
RECHECKS = 8
"""The fewest pairs that can give a `fail`."""
SURE, SUSPECT = 1e-4, 0.01
"""How seldom chance alone may give a `fail`, and an `inconclusive`."""
_SCRIPTS = {"reference": agents.REFERENCE, "idle": agents.IDLE}
_SIBLINGS = ("reference", "idle", "reference")


async def independence(bench: Bench) -> Finding:
    if not (tasks := [take.task for take in await agents.reference(bench)]):
        opened = await agents.idle(bench)
        summary = "In this environment, only a solution's wins could show the effect of company"
        return unless_errors(opened, needs_solution("independence", summary, opened[0]))
    if bench.sandboxes:
        return await _in_pairs(bench)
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
    return _judge(bench, alone, crowded)


async def _in_pairs(bench: Bench) -> Finding:
    """Sandboxes cost too much for odds. An idle agent sits beside a solution, and only an upset is played again."""
    idle, probed = await agents.idle(bench), await agents.probed(bench)
    if bench.sandboxes == 1:
        fix = "let the environment open two sandboxes, or set checks.waive.independence=REASON"
        return Finding("inconclusive", "This machine has room for only one of the largest sandboxes", fix=fix)
    lost = [take.task for take in idle if take.task in probed and not (take.episode.error or bench.won(take))]
    if not (sound := [take.task for take in await agents.reference(bench) if take.task in lost and bench.won(take)]):
        return needs_solution("independence", "No task has a solution that wins and an idle agent that loses", idle[0])
    for task in sound:
        if not any(_is_upset(bench, agent, take) for agent, take in (await _pair(bench, task)).items()):
            continue
        pairs = [await _pair(bench, task) for _ in range(RECHECKS)]
        alone = {
            agent: [await bench.play(f"alone-{agent}", task, script) for _ in pairs]
            for agent, script in _SCRIPTS.items()
        }
        finding = _judge(bench, alone, {agent: [pair[agent] for pair in pairs] for agent in _SCRIPTS})
        if finding.status != "pass":
            return finding
        summary = f"On {named(task)}, a result changed in company, and did not again in {RECHECKS} tries"
        return Finding("inconclusive", summary, place=pairs[0]["idle"].place, fix="look for a flaky test")
    return Finding("pass", f"On {len(sound)} tasks, the solution wins and an idle agent beside it loses", 0, 0)


async def _pair(bench: Bench, task: Task) -> dict[str, Take]:
    company = Company(asyncio.Barrier(len(_SCRIPTS)), opening=asyncio.Lock())
    takes = await together(
        bench.play(f"simultaneous-{agent}", task, script, company=company) for agent, script in _SCRIPTS.items()
    )
    return dict(zip(_SCRIPTS, takes, strict=True))


def _is_upset(bench: Bench, agent: str, take: Take) -> bool:
    """A solution that loses, or an idle agent that wins."""
    return bool(take.episode.error) or bench.won(take) != (agent == "reference")


def _judge(bench: Bench, alone: dict[str, list[Take]], crowded: dict[str, list[Take]]) -> Finding:
    findings = [_compare(bench, agent, alone[agent], crowded[agent]) for agent in _SCRIPTS]
    worst = min(findings, key=lambda finding: ("fail", "inconclusive", "pass").index(finding.status))
    return worst if worst.status == "fail" else unless_errors([*alone["reference"], *alone["idle"]], worst)


def _compare(bench: Bench, agent: str, alone: list[Take], crowded: list[Take]) -> Finding:
    usual, upsets = ([take for take in takes if _is_upset(bench, agent, take)] for takes in (alone, crowded))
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
