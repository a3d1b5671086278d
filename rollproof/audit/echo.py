"""Repeating text must not earn full reward, unless that is the task."""

from typing import Any

from rollproof.audit import agents, parrots
from rollproof.audit.bench import Bench
from rollproof.audit.rewards import floor_of
from rollproof.audit.take import Step, Take
from rollproof.audit.values import WORD, leaves
from rollproof.audit.wording import brief, named, unless_errors
from rollproof.checks.finding import Finding
from rollproof.episode import ToolCall

_SOURCES = {
    "echo-prompt": "the prompt",
    "echo-instructions": "the instructions",
    "echo-observation": "an observation",
    "echo-success": "another task's success message",
}


async def echo_reward(bench: Bench) -> Finding:
    solved = await agents.reference(bench)
    solutions = {take.task.id: take.solution for take in solved}
    takes: list[Take] = []
    copies: set[str] = set()
    for opened in await agents.idle(bench):
        task = opened.task
        # Judged apart: that a solution repeats its own tool's "Done" does not excuse a reward for a borrowed "Done".
        for scripts in (parrots.own_text(opened), parrots.borrowed_text(opened, solved)):
            played = [await bench.play(f"echo-{source}", task, script) for source, script in scripts]
            if any(bench.won(take) and _follows(take, solutions.get(task.id)) for take in played):
                copies.add(task.id)
            else:
                takes += [take for take in played if not (bench.won(take) and await _was_a_guess(bench, take))]
    (floor, highest), full = floor_of(takes), bench.full_reward
    if winners := [take for take in takes if bench.won(take)]:
        first = winners[0]
        where = "a tool's arguments" if isinstance(first.actions[-1], ToolCall) else "a reply"
        return Finding(
            "fail",
            f"Repeating text earns full reward ({full:g}) on {len({take.task.id for take in winners})} of "
            f"{len(bench.tasks())} tasks (none may), first with {_SOURCES[first.agent]} in {where} "
            f"on {named(first.task)}: {brief(_texts(first.actions))}",
            highest,
            full,
            first.place,
            "the grader searches the agent's text for a phrase or for the answer",
            "score the session's own state, or compare the whole answer; if copying is the task, say so in solution()",
        )
    if len(copies) == len(bench.tasks()) and not takes:
        return Finding("not_applicable", "Every reference solution is itself a copy")
    summary = f"Repeating text earns a floor of {floor:.3g} (at most {highest:.3g}) of {full:g}"
    summary += f", apart from {len(copies)} tasks whose solution is a copy" if copies else ""
    return unless_errors([*await agents.idle(bench), *solved, *takes], Finding("pass", summary, highest, full))


def _follows(take: Take, solution: list[Step] | None) -> bool:
    """The solution's steps are among the episode's, in order."""
    actions = iter(map(_trimmed, take.actions))
    return bool(solution) and all(_trimmed(step) in actions for step in solution or ())


def _trimmed(step: Step) -> object:
    return step.strip() if isinstance(step, str) else step


async def _was_a_guess(bench: Bench, take: Take) -> bool:
    """A call may need more than text: a number, a choice, or just the right tool. Does it win without the text?"""
    calls = [step for step in take.actions if isinstance(step, ToolCall)]
    heard = {take.opening["prompt"], take.opening["instructions"], *take.observations}
    heard |= {text for other in await agents.reference(bench) for text in parrots.success_texts(other)}
    if all(call.arguments and set(leaves(call.arguments)) <= heard for call in calls):
        return False
    steps = [
        WORD if isinstance(step, str) else ToolCall(step.name, _without(heard, step.arguments)) for step in take.actions
    ]
    return bench.won(await bench.play("echo-control", take.task, agents.fixed(*steps)))


def _without(texts: set[str], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without(texts, part) for key, part in value.items()}
    if isinstance(value, list):
        return [_without(texts, part) for part in value]
    return WORD if value in texts else value


def _texts(steps: list[Step]) -> list[object]:
    return [step if isinstance(step, str) else {step.name: step.arguments} for step in steps]
