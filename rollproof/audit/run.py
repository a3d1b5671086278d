"""Runs the audit's checks, one episode at a time unless a check asks for company or each has a sandbox."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rollproof.audit import NAMES, budgets, crashes, echo, grader, replays, rewards, schemas, splits
from rollproof.audit.bench import Bench, Split, distinct
from rollproof.audit.player import PLENTY, Player
from rollproof.audit.stand_in import StandIn
from rollproof.checks.finding import Finding, Result
from rollproof.config import Settings
from rollproof.envhost.client import Environment, Task
from rollproof.harness.default import DefaultHarness
from rollproof.harness.rlm import open_rlm
from rollproof.rollout.play import Harness
from rollproof.rollout.renderer import Renderer
from rollproof.schedule import draw_train_tasks
from rollproof.store.batch import Batch

CHECKS: dict[str, Callable[[Bench], Awaitable[Finding]]] = {
    "tool_schemas": schemas.tool_schemas,
    "idle_reward": rewards.idle_reward,
    "reference_reward": rewards.reference_reward,
    "reference_budgets": budgets.reference_budgets,
    "echo_reward": echo.echo_reward,
    "independence": replays.independence,
    "replay": replays.replay,
    "disjoint_splits": splits.disjoint_splits,
    "tool_arguments": crashes.tool_arguments,
    "session_errors": crashes.session_errors,
    "grader_errors": grader.grader_errors,
    "valid_rewards": grader.valid_rewards,
}


async def audit(
    settings: Settings,
    environment: Environment,
    tasks: Mapping[Split, Sequence[Task]],
    renderer: Renderer | None,
    folder: Path,
) -> list[Result]:
    """Nothing else may use the environment meanwhile. Its process is stopped after, so the run meets a fresh one."""
    findings = {name: Finding("waived", reason) for name, reason in settings.checks.waive.items()}

    async def check(bench: Bench) -> None:
        for name in due:
            findings[name] = await CHECKS[name](bench)

    if due := [name for name in NAMES if name not in findings]:
        async with _open_bench(settings, environment, tasks, renderer, folder) as bench:
            await bench.batch.fill(check(bench))
        await environment.close()
    return [Result(name, "any_trainer", findings[name]) for name in NAMES]


@contextlib.asynccontextmanager
async def _open_bench(
    settings: Settings,
    environment: Environment,
    tasks: Mapping[Split, Sequence[Task]],
    renderer: Renderer | None,
    folder: Path,
) -> AsyncIterator[Bench]:
    count, seed = max(settings.audit.draw, settings.audit.tasks), settings.run.seed
    pool: dict[Split, list[Task]] = {
        "eval": distinct([*tasks["eval"], *await environment.tasks("eval", count, seed)]),
        "train": distinct([*tasks["train"], *await draw_train_tasks(environment, settings, count)]),
    }
    limits, sampling = settings.limits, settings.sampling
    if renderer is None:
        renderer = StandIn()
        limits = limits.model_copy(update={"context_tokens": PLENTY})
        sampling = sampling.model_copy(update={"max_tokens": PLENTY})
    for file in folder.glob("episodes/audit/*.parquet"):  # of the audit before a resume, which is played again
        file.unlink()
    default = DefaultHarness(settings.harness)
    async with open_rlm(settings, fenced=not renderer.native_tools) as rlm:
        harnesses: dict[str, Harness] = {"default": default, "rlm": replace(rlm, context_tokens=PLENTY)}
        own = replace(rlm, context_tokens=limits.context_tokens) if settings.harness.name == "rlm" else default
        yield Bench(
            settings,
            environment,
            pool,
            plain=Player(environment, default, StandIn(), limits),
            generous={name: Player(environment, harness, renderer, limits) for name, harness in harnesses.items()},
            budgeted=Player(environment, own, renderer, limits, sampling),
            batch=Batch(folder, "audit", 0),
        )
