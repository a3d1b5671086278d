"""A verifiers task can check its own ground truth."""

from rollproof.audit import agents
from rollproof.audit.bench import Bench
from rollproof.audit.take import Take
from rollproof.audit.wording import all_named, named
from rollproof.checks.finding import Finding
from rollproof.errors import EpisodeError


async def own_validation(bench: Bench) -> Finding | None:
    """None if no task has a `validate()`."""
    opened = [take for take in await agents.idle(bench) if take.own_loop]
    verdicts = [(take, verdict) for take in opened if (verdict := await _validate(bench, take)) is not None]
    if invalid := [(take, verdict) for take, verdict in verdicts if verdict is not True]:
        first, verdict = invalid[0]
        summary = (
            f"validate() rejects {len(invalid)} of {len(verdicts)} tasks (none may), first {named(first.task)}"
            f"{f', by raising {verdict}' if verdict else ''}{all_named([take for take, _ in invalid])}"
        )
        cause = "the task's ground truth does not pass its own check"
        return Finding("fail", summary, len(invalid), 0, first.place, cause, "correct the task, or drop it")
    return (
        Finding("pass", f"The package's own validate() accepts all {len(verdicts)} tasks", 0, 0) if verdicts else None
    )


async def _validate(bench: Bench, take: Take) -> bool | str | None:
    try:
        async with bench.environment.session(take.task) as session:
            return await session.validate()
    except EpisodeError as error:
        return str(error).strip().splitlines()[-1][:200]
