"""If even the reference solution does not fit the budgets, a model is punished for them and not for its play."""

import math

from rollproof.audit import agents
from rollproof.audit.bench import MORE_TASKS, Bench
from rollproof.audit.stand_in import StandIn
from rollproof.audit.take import Take
from rollproof.audit.wording import NO_SOLUTION, named, unless_errors
from rollproof.checks.finding import Finding
from rollproof.envhost.client import Task


async def reference_budgets(bench: Bench) -> Finding:
    await agents.idle(bench)
    settings, first_tasks = bench.settings, bench.tasks()
    takes = await _play(bench, first_tasks)
    if any(map(_is_cut, takes)):
        takes += await _play(bench, [t for t in bench.tasks(MORE_TASKS * settings.audit.tasks) if t not in first_tasks])
    if not takes:
        return NO_SOLUTION
    cut = [take for take in takes if _is_cut(take)]
    share, allowed = len(cut) / len(takes), settings.checks.truncation_share
    tokens = ""
    if isinstance(bench.budgeted.renderer, StandIn):
        tokens = "; token budgets were not checked, as the model's tokenizer could not be had"
    if share <= allowed:
        summary = f"The reference solution fits the budgets on {len(takes) - len(cut)} of {len(takes)} tasks{tokens}"
        if tokens:
            fix = (
                f"check model.name={settings.model.name} and the network, or set checks.waive.reference_budgets=REASON"
            )
            return unless_errors(takes, Finding("inconclusive", summary, share, allowed, fix=fix))
        return unless_errors(takes, Finding("pass", summary, share, allowed))
    return Finding(
        "fail",
        f"The budgets cut the reference solution on {len(cut)} of {len(takes)} tasks under "
        f"harness={settings.harness.name} ({share:.0%}, over checks.truncation_share={allowed:g}), "
        f"first by `{cut[0].episode.truncation_cause}` on {named(cut[0].task)}{tokens}",
        share,
        allowed,
        cut[0].place,
        "the budgets were set for smaller tasks",
        f"set {await _needed(bench, cut) or 'a longer time limit in the task itself'}, or choose smaller tasks",
    )


async def _play(bench: Bench, tasks: list[Task]) -> list[Take]:
    takes = await bench.play_each("budgets", tasks, agents.REFERENCE, bench.budgeted)
    return [take for take in takes if take.answers("solution") != [None]]


def _is_cut(take: Take) -> bool:
    """Running out of turns after the solution's last step costs nothing."""
    episode = take.episode
    finished = len(episode.calls) - episode.counts.get("compactions", 0) >= len(take.solution or ())
    return episode.truncated and not (finished and episode.causes == ["turns"])


async def _needed(bench: Bench, cut: list[Take]) -> str:
    """The settings under which all of these would fit, measured by playing them with generous ones."""
    harness, player = bench.settings.harness, bench.generous[bench.settings.harness.name]
    limits, sampling = bench.budgeted.limits, bench.budgeted.sampling
    assert sampling
    takes = await bench.play_each("needs", [take.task for take in cut], agents.REFERENCE, player)
    calls = [call for take in takes for call in take.episode.calls[: len(take.solution or ()) + 1]]
    reply = max((len(call.span) for call in calls), default=0)
    window = max((call.span.stop for call in calls), default=0)
    if harness.name == "rlm" and harness.compact_at:
        window = math.ceil(window / harness.compact_at)  # or summaries would use up turns
    needs = [
        ("limits.turns", limits.turns, max(len(take.solution or ()) for take in takes)),
        ("limits.tool_calls", limits.tool_calls, max(take.episode.counts["tool_calls"] for take in takes)),
        ("sampling.max_tokens", sampling.max_tokens, reply),
        ("limits.context_tokens", limits.context_tokens, window),
        ("limits.seconds", limits.seconds, max(take.episode.seconds for take in (*takes, *cut))),
    ]
    return " and ".join(f"{key}={math.ceil(need)} (now {have:g})" for key, have, need in needs if need > have)
