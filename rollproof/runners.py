"""Puts a run's model, harness and environment together. This imports torch only for a model that needs it."""

from rollproof.engine.api import ApiEngine
from rollproof.engine.interface import Engine
from rollproof.envhost.client import Environment
from rollproof.errors import ConfigError
from rollproof.harness.default import DefaultHarness
from rollproof.harness.rlm import open_rlm
from rollproof.rollout.play import Harness
from rollproof.rollout.policy import Policy
from rollproof.rollout.renderer import Renderer
from rollproof.rollout.runner import Runner
from rollproof.run import Run


async def start_model(run: Run) -> tuple[Engine | ApiEngine, Renderer | None]:
    settings = run.settings
    if settings.engine.name != "api":
        from rollproof import parts

        checkpoint, renderer = await parts.fetch_model(run)
        return await parts.start_engine(run, checkpoint, renderer), renderer
    engine = ApiEngine(settings)
    run.resources.push_async_callback(engine.close)
    facts = await engine.greet()
    run.pin("model", facts | {"tools_declared_by": "api" if engine.native_tools else "system prompt"})
    run.progress.say(f"{facts['served_model'] or settings.model.name} answers at {settings.engine.base_url}")
    for field in {"temperature", "seed"}.intersection(facts["unsupported"]):
        run.progress.say(f"it takes no {field}, so none is sent")
    return engine, None


async def open_runner(
    run: Run, environment: Environment, engine: Engine | ApiEngine, renderer: Renderer | None
) -> Runner:
    settings = run.settings
    harness = await open_harness(run, renderer.native_tools if renderer else settings.engine.native_tools)
    return Runner(environment, harness, Policy(engine, settings.engine.concurrency), renderer, settings.limits)


async def open_harness(run: Run, native_tools: bool) -> Harness:
    if run.settings.harness.name == "default":
        return DefaultHarness(run.settings.harness)
    if run.settings.env.is_verifiers:
        raise ConfigError("A verifiers package runs its own harness. Leave out harness=rlm, and see env.args.harness.")
    return await run.resources.enter_async_context(open_rlm(run.settings, fenced=not native_tools))
