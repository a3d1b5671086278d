"""Replays a stored run's episodes, and judges whether the environment still answers as it did."""

import dataclasses
from collections import Counter

from rich.console import RenderableType
from rich.text import Text

from rollproof import load_run
from rollproof.checks.finding import Finding, Place, Result
from rollproof.checks.verdict import Verdict
from rollproof.concurrency import together
from rollproof.envhost.client import Environment
from rollproof.episode import EvalEpisode
from rollproof.gateway.answers import UnreplayableError
from rollproof.judge import JudgeUnavailableError
from rollproof.replay.difference import Difference, first_difference
from rollproof.replay.playback import Replayer
from rollproof.report.terminal import printable
from rollproof.run import Run
from rollproof.runners import open_harness
from rollproof.schedule import Schedule
from rollproof.store.batch import Stream

STORES = ("eval", "train")
KEPT_DIFFERENCES = 20
_COLOURS = {"-": "red", "+": "green"}


@dataclasses.dataclass
class Tally:
    compared: int = 0
    unreplayable: int = 0
    """They ended in an error or by the clock."""
    kinds: Counter[str] = dataclasses.field(default_factory=Counter)
    rewards_changed: int = 0
    first: list[tuple[int, Difference]] = dataclasses.field(default_factory=list)
    """By their place in the stored run."""
    task_ids: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    """Each with its split."""
    unjudged: int = 0
    token_route: int = 0


async def replay(run: Run, environment: Environment, schedule: Schedule) -> Verdict:
    settings, source = run.settings, load_run(str(run.settings.run.source))
    model, tally = source.config["pins"].get("model", {}), Tally()
    harness = await open_harness(run, native_tools=model.get("tools_declared_by") != "system prompt")
    replayer = Replayer(settings, environment, harness, model.get("opens_reasoning", False))
    queue, stream = enumerate(source.episodes(*STORES)), Stream[EvalEpisode](run.folder, "replay", 0)

    async def work() -> None:
        for place, stored in queue:
            if stored.stage != "train" or settings.changes_weights:  # only then are the train tasks drawn
                tally.task_ids.add(("train" if stored.stage == "train" else "eval", stored.task_id))
            if stored.error is not None or "time" in stored.causes:
                tally.unreplayable += 1
                continue
            episode, failure = await replayer.play(stored)
            if isinstance(failure, UnreplayableError):
                tally.token_route += 1
                continue
            stream.episodes.append(episode)
            difference = first_difference(stored, episode)
            if isinstance(failure, JudgeUnavailableError) and difference and difference.kind == "error":
                tally.unjudged += 1
                continue
            tally.compared += 1
            if difference:
                tally.kinds[difference.kind] += 1
                tally.rewards_changed += stored.reward != episode.reward
                tally.first = sorted([*tally.first, (place, difference)], key=lambda pair: pair[0])[:KEPT_DIFFERENCES]
            run.progress.say_if_quiet(f"replay: {tally.compared} episodes")

    async def all_work() -> None:
        await together(work() for _ in range(settings.engine.concurrency))

    with run.timing("rollouts"):
        await stream.fill(all_work())
    run.log(
        "replay",
        {"episodes": tally.compared, "changed": tally.kinds.total(), "rewards_changed": tally.rewards_changed},
        0,
    )
    findings = {
        "same_episodes": _same_episodes(tally, environment.stochastic),
        "same_tasks": _same_tasks(tally, schedule),
    }
    differences = [difference for _, difference in tally.first]
    return run.conclude(
        [Result(name, "any_trainer", finding) for name, finding in findings.items()],
        {"differences": [dataclasses.asdict(each) | {"diff": each.diff()} for each in differences]},
        [line for difference in differences[:1] for line in _show(difference)],
    )


def _same_episodes(tally: Tally, stochastic: bool) -> Finding:
    left_out = f"; {tally.unreplayable} that ended in an error or by the clock were left out" * bool(tally.unreplayable)
    if tally.first:
        first, kinds = tally.first[0][1], ", ".join(f"{count} in the {kind}" for kind, count in tally.kinds.items())
        summary = (
            f"{tally.kinds.total()} of {tally.compared} episodes differ, first of all {kinds}; "
            f"the reward changed in {tally.rewards_changed}{left_out}"
        )
        cause = "the environment declares itself stochastic, so this may be chance" if stochastic else ""
        return Finding(
            "inconclusive" if stochastic else "fail", summary, tally.kinds.total(), 0, Place(first.episode_id), cause
        )
    if tally.unjudged:
        summary = (
            f"In {tally.unjudged} episodes the judge is asked something new, and a replay has only stored verdicts"
        )
        return Finding("inconclusive", summary, fix="compare the two pins with flows.evaluate and rollproof compare")
    if tally.token_route:
        return Finding("inconclusive", f"{tally.token_route} episodes use the token route, and a replay has text only")
    if not tally.compared:
        return Finding("inconclusive", f"The run has no episode to replay{left_out}")
    return Finding(
        "pass", f"All {tally.compared} episodes got the same prompts, tools, observations and rewards{left_out}"
    )


def _same_tasks(tally: Tally, schedule: Schedule) -> Finding:
    """An episode starts from its stored task, so it cannot show that the environment now draws others."""
    gone = tally.task_ids - {(split, task.id) for split, tasks in schedule.tasks().items() for task in tasks}
    if gone:
        summary = f"With the same seed, {len(gone)} of the run's {len(tally.task_ids)} tasks are no longer drawn"
        return Finding("fail", summary, len(gone), 0, cause="the tasks' data, order or split changed")
    return Finding("pass", f"The same seed still draws all {len(tally.task_ids)} tasks")


def _show(difference: Difference) -> list[RenderableType]:
    heading = Text(
        printable(f"\nThe first difference is the {difference.kind}: {difference.episode_id}, {difference.where}"),
        "bold",
    )
    return [heading, *(Text(printable(line), _COLOURS.get(line[:1], "")) for line in difference.diff())]
