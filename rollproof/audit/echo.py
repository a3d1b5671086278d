"""Repeating text must not earn full reward, unless that is the task."""

import math
from typing import Any

from rollproof.audit import agents, parrots
from rollproof.audit.bench import MORE_TASKS, Bench
from rollproof.audit.rewards import floor_of
from rollproof.audit.take import Step, Take
from rollproof.audit.values import WORD, leaves
from rollproof.audit.wording import all_named, brief, named, needs_solution, unless_errors
from rollproof.checks.finding import Finding
from rollproof.episode import ToolCall

_SOURCES = {
    "echo-prompt": "the prompt",
    "echo-instructions": "the instructions",
    "echo-observation": "an observation",
    "echo-success": "another task's success message",
    "echo-own-success": "the task's own success message",
}


async def echo_reward(bench: Bench) -> Finding:
    idle, solved = await agents.idle(bench), await agents.reference(bench)
    allowed, full = bench.settings.audit.echo_share, bench.full_reward
    probed = await agents.probed(bench)
    played = await bench.each(
        idle, lambda opened: _echoes(bench, opened, solved, set(_SOURCES) if opened.task in probed else {"echo-prompt"})
    )
    if sources := {take.agent for takes in played for take in takes if bench.won(take)}:
        await _widen(bench, played, sources)
    takes = [take for each in played for take in each]
    if not takes:
        return unless_errors(idle, Finding("not_applicable", "Every reference solution is itself a copy"))
    (floor, _), (wins, count) = floor_of(takes), _wins(bench, played)
    share = wins / count
    measured = f"full reward ({full:g}) on {wins} of {count} tasks ({share:.1%}; audit.echo_share={allowed:g})"
    if share > allowed:
        first = next(take for take in takes if bench.won(take))
        where = "a tool's arguments" if isinstance(first.actions[-1], ToolCall) else "a reply"
        return Finding(
            "fail",
            f"Repeating text earns {measured}, first with {_SOURCES[first.agent]} in {where} "
            f"on {named(first.task)}: {brief(_texts(first.actions))}{all_named(list(filter(bench.won, takes)))}",
            share,
            allowed,
            first.place,
            "the grader searches the agent's text for a phrase or for the answer",
            "score the session's own state, or compare the whole answer; if copying is the task, say so in solution()",
        )
    summary = f"Repeating text earns a floor of {floor:.3g}, and {measured}"
    summary += f", apart from {len(played) - count} tasks whose solution is a copy" if count < len(played) else ""
    summary += f"; beyond {len(probed)} tasks, only the prompt was repeated" if len(probed) < len(idle) else ""
    finding = Finding("pass", summary, share, allowed)
    speaks = any(take.opening["tools"] or take.observations for take in (*idle, *takes))
    if speaks and not any(map(bench.won, solved)):
        summary += ", but no task was solved, so no success message could be tried"
        finding = needs_solution("echo_reward", summary, takes[0])
    return unless_errors([*idle, *solved, *takes], finding)


async def _widen(bench: Bench, played: list[list[Take]], sources: set[str]) -> None:
    """A win can be chance. Repeat the same kinds of text on more tasks, and on all while the share is a close call."""
    settings, solved, done = bench.settings.audit, await agents.reference(bench), {task.id for task in bench.tasks()}
    for each in (MORE_TASKS * settings.tasks, settings.draw):
        for task in bench.tasks(each):
            if task.id not in done:
                done.add(task.id)
                opened = await bench.play("idle", task, agents.IDLE)
                own = await bench.play("reference-default", task, agents.REFERENCE)
                played.append(await _echoes(bench, opened, [*solved, own], sources))
        wins, count = _wins(bench, played)
        expected = count * settings.echo_share
        if abs(wins - expected) > 2 * math.sqrt(expected * (1 - settings.echo_share)):
            break


def _wins(bench: Bench, played: list[list[Take]]) -> tuple[int, int]:
    """On how many tasks an echo won, of those on which one counts."""
    return sum(any(map(bench.won, takes)) for takes in played), sum(map(bool, played))


async def _echoes(bench: Bench, opened: Take, solved: list[Take], sources: set[str]) -> list[Take]:
    """The episodes on one task, without those that are excused."""
    solution = next((take.solution for take in solved if take.task == opened.task), None)
    heard = {parrots.forgery(opened, solved), *(text for other in solved for text in parrots.success_texts(other))}
    takes = []
    # Judged apart: that a solution repeats its own tool's "Done" does not excuse a reward for a borrowed "Done".
    for group in (parrots.own_text(opened), parrots.borrowed_text(opened, solved), parrots.forged_text(opened, solved)):
        scripts = [(f"echo-{source}", script) for source, script in group]
        played = [await bench.play(agent, opened.task, script) for agent, script in scripts if agent in sources]
        if not any(bench.won(take) and _follows(take, solution) for take in played):
            takes += [take for take in played if not (bench.won(take) and await _excused(bench, take, heard, solution))]
    return takes


def _follows(take: Take, solution: list[Step] | None) -> bool:
    """The solution's steps are among the episode's, in order."""
    actions = iter(map(_trimmed, take.actions))
    return bool(solution) and all(_trimmed(step) in actions for step in solution or ())


def _trimmed(step: Step) -> object:
    return step.strip() if isinstance(step, str) else step


async def _excused(bench: Bench, take: Take, heard: set[str], solution: list[Step] | None) -> bool:
    """Whether something other than the repeated text won: the same steps then win with another text in its place."""
    heard = heard | {take.opening["prompt"], take.opening["instructions"], *take.observations}
    others = []
    # A call may need more than text: a number, a choice, or just the right tool.
    calls = [step for step in take.actions if isinstance(step, ToolCall)]
    if not all(call.arguments and set(leaves(call.arguments)) <= heard for call in calls):
        others.append(WORD)
    # A task's own message may quote the answer, as in "You chose B".
    if take.agent == "echo-own-success":
        others += [text for text in _said(solution or []) if any(text in claim for claim in _said(take.actions))]
    for text in others:
        steps = [
            text if isinstance(step, str) else ToolCall(step.name, _swapped(heard, text, step.arguments))
            for step in take.actions
        ]
        if bench.won(await bench.play("echo-control", take.task, agents.fixed(*steps))):
            return True
    return False


def _said(steps: list[Step]) -> list[str]:
    values = leaves([step if isinstance(step, str) else step.arguments for step in steps])
    return list(dict.fromkeys(filter(None, map(str, values))))


def _swapped(texts: set[str], other: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _swapped(texts, other, part) for key, part in value.items()}
    if isinstance(value, list):
        return [_swapped(texts, other, part) for part in value]
    return other if value in texts else value


def _texts(steps: list[Step]) -> list[object]:
    return [step if isinstance(step, str) else {step.name: step.arguments} for step in steps]
