"""A package with `load_environment`, the API of verifiers up to 0.3."""

import contextlib
import contextvars
import inspect
import json
import logging
import re
from typing import Any

import verifiers as vf
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from envkit import OptionsError, Score
from verifiers_bridge.options import VerifiersOptions
from verifiers_bridge.source import HALTED, MODEL, Rollout, Row, Source, prompt_text, score_of

_AGENTS_MISTAKES = {"EmptyModelResponseError", "ToolError"}
"""They end the episode, which is then scored. Any other error is the machinery's."""
_swallowed: contextvars.ContextVar[list[str]] = contextvars.ContextVar("swallowed")


class _Swallowed(logging.Handler):
    """A rubric scores a reward function that raises as 0, and tells only its log."""

    def emit(self, record: logging.LogRecord) -> None:
        if re.match("Error calling (group )?reward function", message := record.getMessage()):
            _swallowed.get([]).append(message)


class _Policy(AsyncOpenAI):  # type: ignore[misc]
    rollout: Rollout
    asked_while_scoring = False

    async def post(self, *arguments: Any, **named: Any) -> Any:
        if self.rollout.acted.is_set():
            self.asked_while_scoring = True
            raise RuntimeError("The policy's client is closed once the agent has finished.")
        try:
            if not self.rollout.halted.is_set():
                return await super().post(*arguments, **named)
        except Exception:
            if not self.rollout.halted.is_set():
                raise
        raise vf.OverlongPromptError  # the one error after which verifiers takes an episode to have simply ended


class ClassicSource(Source):
    position = "example_id"

    def __init__(self, options: VerifiersOptions, taskset: str, arguments: dict[str, Any]) -> None:
        if options.harness or options.config or options.runtime not in (None, "subprocess"):
            raise OptionsError(f"{taskset} has load_environment, so it takes no env.args.harness, runtime or config.")
        try:
            self._env = vf.load_environment(taskset, **arguments)
        except (RuntimeError, ValueError) as error:
            raise OptionsError(f"{error}\nIts arguments are env.args.options, and its keys env.args.secrets.") from None
        if getattr(self._env, "message_type", "chat") != "chat":
            raise OptionsError(f"{taskset} sends raw completions, and rollproof records only chat messages.")
        if any(kind.__module__.startswith("verifiers.v1") for kind in type(self._env).__mro__):
            # It scores inside its rollout, and its empty rubric would then overwrite that with 0.
            raise OptionsError(f"{taskset} is built on an early verifiers.v1, which rollproof does not run.")
        rubrics = _rubrics(self._env.rubric)
        if any(rubric._get_group_reward_funcs() for rubric in rubrics):
            raise OptionsError(f"{taskset} has group rewards, and rollproof scores each episode by itself.")
        self._lenient, self._http, self.facts = options.lenient_rewards, DefaultAsyncHttpxClient(), {}
        for rubric in rubrics:
            rubric.logger.addHandler(_Swallowed())

    def rows(self) -> list[Row]:
        try:
            return _rows(self._env.get_dataset())
        except ValueError:
            if self._env.dataset is not None:
                raise
            return []

    def eval_rows(self) -> list[Row]:
        dataset = self._env.get_eval_dataset()
        return [] if self._env.eval_dataset is None else _rows(dataset)

    def revive(self, fields: dict[str, Any]) -> Any:
        return {"example_id": 0} | fields

    def weights(self, native: Any) -> list[float]:
        # A group of environments scores a task by one member's rubric, so its weights do not add up.
        return [] if isinstance(self._env, vf.EnvGroup) else list(self._env.rubric._get_reward_weights())

    async def play(self, native: Any, rollout: Rollout) -> Score:
        policy = _Policy(base_url=rollout.url, api_key=rollout.secret, timeout=None, http_client=self._http)
        policy.rollout, env = rollout, self._env
        client = vf.OpenAIChatCompletionsClient(policy) if hasattr(vf, "OpenAIChatCompletionsClient") else policy
        state = await env.rollout(dict(native), client, MODEL, dict(env.sampling_args))
        error, stop = state.get("error"), state.get("stop_condition")
        halted = error and isinstance(error.__cause__, vf.OverlongPromptError)  # 0.1.9 wraps it
        if error and not halted and not _AGENTS_MISTAKES & {kind.__name__ for kind in type(error).__mro__}:
            raise error
        rollout.turns, rollout.spent = len(state["trajectory"]) + bool(error), _spent(state)
        stop = HALTED if rollout.halted.is_set() or rollout.spent else stop
        rollout.acted.set()
        _swallowed.set(swallowed := list[str]())
        older = "score_sem" in inspect.signature(env.rubric.score_group).parameters
        try:
            await env.rubric.score_group([state], **({"score_sem": contextlib.nullcontext()} if older else {}))
        finally:
            if hasattr(env.rubric, "cleanup"):
                await env.rubric.cleanup(state)
        if policy.asked_while_scoring:
            raise OptionsError("A reward function asks the policy's own client. A judge needs an endpoint of its own.")
        if swallowed and not self._lenient:
            raise RuntimeError(f"{swallowed[0]} (env.args.lenient_rewards=true scores that as 0, as verifiers does)")
        return score_of(state["reward"], state["metrics"], stop, (each.__name__ for each in env._stop_conditions))


def _rows(dataset: Any) -> list[Row]:
    rows = [(prompt_text(row["prompt"]), row) for row in dataset]
    return [Row(json.loads(json.dumps(row, default=str)), prompt, row) for prompt, row in rows]


def _rubrics(rubric: Any) -> list[Any]:
    members = [*getattr(rubric, "rubrics", ()), *(env.rubric for env in getattr(rubric, "env_map", {}).values())]
    return [rubric, *(each for member in members for each in _rubrics(member))]


def _spent(state: Any) -> str | None:
    """`max_turns` is also how a package says that it has one turn, or three. It cuts only an agent in mid-call."""
    stop, steps = state.get("stop_condition"), state["trajectory"]
    if stop == "max_turns_reached" and len(steps) > 1 and steps[-1]["completion"][-1].get("tool_calls"):
        return "turns"
    return {"timeout_reached": "time", "max_total_completion_tokens_reached": "generation"}.get(stop)
