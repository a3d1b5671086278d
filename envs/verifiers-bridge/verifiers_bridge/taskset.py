"""A package that exports a `Taskset`, played as verifiers' own runner plays it."""

import asyncio
import itertools
import os
import uuid
from typing import Any

import verifiers.v1 as vf
from verifiers.v1 import runtimes
from verifiers.v1.clients import ModelContext
from verifiers.v1.configs.agent import agent_config_fields
from verifiers.v1.configs.client import EvalClientConfig
from verifiers.v1.state import state_cls
from verifiers.v1.trace import TraceTask
from verifiers.v1.utils import loaders
from verifiers.v1.utils.compile import resolve_runtime_config, validate_pairing
from verifiers.v1.utils.decorators import invoke

from envkit import OptionsError, Score
from verifiers_bridge import taskset_config
from verifiers_bridge.fence import Fence
from verifiers_bridge.options import VerifiersOptions
from verifiers_bridge.source import HALTED, MODEL, Rollout, Row, Source, prompt_text, score_of

_BUDGETS = {
    "max_turns": "turns",
    "max_input_tokens": "context",
    "max_total_tokens": "context",
    "compaction_failed": "context",
    "max_output_tokens": "generation",
    "max_turn_tokens": "generation",
    "agent_timeout": "time",
}
_FAILURES = {"setup_timeout", "finalize_timeout", "scoring_timeout", "cancelled"}
"""verifiers counts a trace that ended so as a success, though the agent had no say in it."""
_LOOK_SECONDS = 0.05


class TasksetSource(Source):
    position = "idx"

    def __init__(self, options: VerifiersOptions, taskset: str, arguments: dict[str, Any], fence: Fence) -> None:
        config = taskset_config.resolve(options, taskset, arguments, fence)
        (self._agent,), (harness,) = agent_config_fields(config).values(), config.agent_harnesses().values()
        self._env, self._options, self._fence = loaders.load_environment(config), options, fence
        try:
            validate_pairing(loaders.load_harness(harness), self._env.taskset.task_type(), self._agent.runtime)
        except ValueError as error:
            raise OptionsError(f"{error} Here that setting is env.args.runtime.") from None
        self.facts = {"harness": harness.id, "runtime": self._agent.runtime.type}
        self._serving: asyncio.Task[None] | None = None
        self._served = asyncio.Event()

    def rows(self) -> list[Row]:
        taskset = self._env.taskset
        tasks = list(itertools.islice(taskset, self._options.endless_tasks if taskset.INFINITE else None))
        if tasks:  # a taskset has one type of task
            taskset_config.ensure_confined_scoring(self._options, self._agent.runtime, tasks[0])
        taskset_config.ensure_named_scoring(self._options, self._agent, tasks, self._fence)
        dumps = ((task, task.data.model_dump(mode="json")) for task in tasks)
        # Without the base's defaults, so that ids outlast a release that adds a field.
        unset = vf.TaskData().model_dump(mode="json")
        return [
            Row({k: v for k, v in data.items() if k not in unset or v != unset[k]}, prompt_text(data["prompt"]), task)
            for task, data in dumps
        ]

    def revive(self, fields: dict[str, Any]) -> Any:
        kind = self._env.taskset.task_type()
        return kind(kind.data_type().model_validate(fields), self._env.taskset.config.task)

    def weights(self, native: Any) -> list[float]:
        rewards = [getattr(reward, "_vf_weight", 1.0) for reward in native.hooks("reward")]
        return rewards + [judge.weight for judge in native.config.judges]

    async def play(self, native: Any, rollout: Rollout) -> Score:
        await self._serve()
        # verifiers keeps a variable with API_KEY in its name from the programs that it starts.
        os.environ[variable := f"ROLLPROOF_API_KEY_{uuid.uuid4().hex}"] = rollout.secret
        context = ModelContext(MODEL, EvalClientConfig(base_url=rollout.url, api_key_var=variable))
        traces: list[Any] = []

        def admit(trace: Any) -> None:
            traces.append(trace)
            _ensure_one(traces)

        watching = asyncio.create_task(_watch(traces, rollout))
        try:
            episode = await self._env.run_episode(native, context, on_trace=admit)
        finally:
            watching.cancel()
            del os.environ[variable]
        _ensure_one(traces)  # verifiers has swallowed the first refusal
        if not episode.ok:
            error = [*(error for trace in traces for error in trace.errors), *episode.errors][0]
            if traces and traces[0].timing.finalize.start:
                _note_ending(traces[0], rollout)
            raise RuntimeError(f"{error.traceback or ''}\n{error.type}: {error.message}".strip())
        (trace,) = traces
        _note_ending(trace, rollout)
        own_stops = {stop.__name__ for stop in native.hooks("stop")}
        if reason := _why_unscored(trace, own_stops):
            raise RuntimeError(f"The package gave no reward: {reason}")
        named = trace.metrics | {name: reward and reward.score for name, reward in trace.rewards.items()}
        stop = HALTED if rollout.spent else trace.stop_condition
        return score_of(trace.reward, named, stop, ["agent_completed", "user_closed", *own_stops])

    async def validate(self, native: Any) -> bool | None:
        if type(native).validate is vf.Task.validate:
            return None
        trace = vf.Trace(
            task=TraceTask(type=type(native).__name__, data=native.data),
            state=state_cls(type(native))(),
            agent=vf.AgentInfo(config=self._agent),
        )
        config = resolve_runtime_config(self._agent.runtime, native)
        if hasattr(self._agent, "deployment"):  # from 0.5, a task may have services beside its runtime
            deployment = runtimes.make_backend(config).deploy(
                spec=native.deployment_spec(), env=native.runtime_env(), config=self._agent.deployment
            )
            try:
                await deployment.start()
                await deployment.workspace.backend.prepare_setup()
                given = {"trace": trace, "runtime": deployment.workspace, "deployment": deployment}
                await invoke(native.setup, given)
                valid = await invoke(native.validate, given)
            finally:
                await deployment.close()
        else:
            async with runtimes.provision_runtime(config, env=native.runtime_env()) as runtime:
                await invoke(native.setup, {"trace": trace, "runtime": runtime})
                valid = await native.validate(runtime)
        return None if valid is None else bool(valid)

    async def _serve(self) -> None:
        """The shared tool servers start with the first episode, and end with this process."""

        async def serve() -> None:
            try:
                async with self._env.serving():
                    # Each episode then gets a relay of its own. A shared one keeps every episode's client for good.
                    self._env._interception = None
                    self._served.set()
                    await asyncio.Event().wait()
            finally:
                self._served.set()

        self._serving = self._serving or asyncio.create_task(serve())
        await self._served.wait()
        if self._serving.done():
            self._serving.result()


def _ensure_one(traces: list[Any]) -> None:
    if len(traces) > 1:
        raise OptionsError("The package runs several agents, or one several times, and rollproof records only one.")


def _why_unscored(trace: Any, own_stops: set[str]) -> str | None:
    """In each of these cases `trace.reward` is a number all the same, most often 0."""
    if trace.stop_condition in _FAILURES - own_stops:
        return str(trace.stop_condition)
    if (dropped := getattr(trace, "dropped", None)) is not None:
        return f"it dropped the episode ({dropped})"
    if trace.rewards and all(reward is None for reward in trace.rewards.values()):
        return f"{', '.join(trace.rewards)} returned None"
    return None


async def _watch(traces: list[Any], rollout: Rollout) -> None:
    """verifiers scores a trace that was stopped, and drops one whose model call merely failed."""

    async def pass_on_halt() -> None:
        await rollout.halted.wait()
        while not traces:
            await asyncio.sleep(_LOOK_SECONDS)
        traces[0].stop(HALTED)

    halting = asyncio.create_task(pass_on_halt())
    try:
        while not (traces and traces[0].timing.finalize.start):
            await asyncio.sleep(_LOOK_SECONDS)
        _note_ending(traces[0], rollout)
    finally:
        halting.cancel()


def _note_ending(trace: Any, rollout: Rollout) -> None:
    rollout.turns, rollout.spent = len(trace.calls), _BUDGETS.get(trace.stop_condition)
    rollout.acted.set()
