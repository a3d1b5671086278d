"""Whatever an agent does, the environment must answer. Only `ToolError` may leave it."""

from rollproof.audit import agents
from rollproof.audit.bench import Bench, shared
from rollproof.audit.schemas import NO_TOOLS, offered_tools, unless_unopened
from rollproof.audit.take import Step, Take
from rollproof.audit.values import ODD_TEXTS, bad_arguments, plain_arguments
from rollproof.audit.wording import all_named, brief, error_of, named, unless_errors
from rollproof.checks.finding import Finding
from rollproof.episode import ToolCall


async def tool_arguments(bench: Bench) -> Finding:
    probes, calls, probed = [], 0, await agents.probed(bench)
    for tool, opened in await offered_tools(bench):
        name = tool["name"]
        # Where a solution uses the tool, its state and its other arguments let a bad one get past the first guard.
        uses = (
            (take.task, take.actions[:index], step.arguments)
            for take in sorted(await agents.reference(bench), key=lambda take: take.task not in probed)
            for index, step in enumerate(take.actions)
            if isinstance(step, ToolCall) and step.name == name and tool in take.opening["tools"]
        )
        from_the_start: list[Step] = []
        task, before, good = next(uses, (opened.task, from_the_start, plain_arguments(tool)))
        waiting = [ToolCall(name, arguments) for arguments in (good, *bad_arguments(tool, good))]
        calls += len(waiting)
        while waiting:
            # A costly episode takes calls until it ends. Elsewhere each call gets a fresh session.
            tried = waiting if bench.sandboxes or opened.own_loop else waiting[:1]
            probes.append(probe := await bench.play(f"arguments-{name}", task, agents.fixed(*before, *tried)))
            if probe.raised_in == "use":
                break  # each further hang would cost env.call_seconds
            del waiting[: max(1, len(probe.actions) - len(before))]
    if crashed := [take for take in bench.solo if take.raised_in == "use"]:
        take, call = crashed[0], crashed[0].actions[-1]
        assert isinstance(call, ToolCall)
        summary = f"{call.name}({brief(call.arguments)}) broke the episode on {named(take.task)}: {error_of(take)}"
        cause = "the tool trusts its arguments, so the model's mistakes become errors and go unpunished"
        fix = "narrow the parameter's type, or check the value and raise ToolError"
        return Finding("fail", f"{summary} (no call may)", len(crashed), 0, take.place, cause, fix)
    passed = Finding("pass", f"The tools survived {calls} calls with wrong or odd arguments", 0, 0)
    unreached = [take for take in probes if take.raised_in != "score" and not take.answers("score")]
    return await unless_unopened(bench, unless_errors(unreached, passed) if probes else NO_TOOLS)


@shared
async def _odd_replies(bench: Bench) -> list[Take]:
    tasks = (await agents.probed(bench))[:1] if bench.sandboxes else bench.tasks(1)
    return [await bench.play("odd-reply", task, agents.fixed(text)) for task in tasks for text in ODD_TEXTS]


async def all_solo(bench: Bench) -> list[Take]:
    """Every episode that was played alone, for whichever check, and at least these."""
    await agents.ordinary(bench)
    await agents.silent(bench)
    await _odd_replies(bench)
    return bench.solo


async def session_errors(bench: Bench) -> Finding:
    takes = await all_solo(bench)
    if not (crashed := [take for take in takes if take.raised_in in ("start", "solution", "respond")]):
        return Finding("pass", f"No session failed to start or to take a reply in {len(takes)} episodes", 0, 0)
    take = crashed[0]
    if take.raised_in == "respond":
        cause, fix = "it expects a well-formed reply", "take any text as a reply, and let score() judge it"
    else:
        cause, fix = "the task's data or a tool's signature is not what the code expects", "follow the traceback"
    summary = (
        f"{len(crashed)} of {len(takes)} episodes broke (none may), "
        f"first in {take.raised_in}() on {named(take.task)}: {error_of(take)}{all_named(crashed)}"
    )
    return Finding("fail", summary, len(crashed), 0, take.place, cause, fix)
