"""`env.args` as the config of a taskset, without the defaults that leave this machine."""

import copy
import inspect
import json
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel
from verifiers.v1 import runtimes
from verifiers.v1.configs.agent import agent_config_fields
from verifiers.v1.configs.client import BaseClientConfig
from verifiers.v1.utils import loaders

from envkit import OptionsError
from verifiers_bridge.fence import Fence
from verifiers_bridge.options import VerifiersOptions


def resolve(options: VerifiersOptions, taskset: str, arguments: dict[str, Any], fence: Fence) -> Any:
    table = copy.deepcopy(options.config | {"taskset": arguments | {"id": taskset}})
    try:
        agents = agent_config_fields(loaders.resolve_env_config(copy.deepcopy(table)))
        if len(agents) != 1:
            raise OptionsError(f"{taskset} has several agents ({', '.join(agents)}), and rollproof records only one.")
        ((role, agent),) = agents.items()
        own = table.setdefault(role, {})
        own["retries"] = {"max_retries": 0, "rules": []}  # a second attempt would be recorded on top of the first
        if options.runtime is not None or "runtime" not in agent.model_fields_set:  # verifiers' default is a cloud
            own["runtime"] = _table(options.runtime or "subprocess", "type")
        if options.harness is not None:
            own["harness"] = _table(options.harness, "id")
        elif agent.harness is None and loaders.default_harness_id(taskset) != taskset:
            own["harness"] = {"id": "null"}
        config = loaders.resolve_env_config(table)
    except OptionsError:
        raise
    except (ValueError, TypeError, AttributeError, ModuleNotFoundError) as error:
        raise OptionsError(f"verifiers does not accept env.args for {taskset}: {error}") from None
    if agent.client or agent.model:
        raise OptionsError(f"{taskset} gives its agent a model or client of its own, so it would not play the run's.")
    (harness,) = config.agent_harnesses().values()
    unconfined = not _confines(getattr(config, role).runtime)
    if loaders.harness_class(harness.id).EXECUTES_CODE and unconfined and not options.trust_model_code:
        raise OptionsError(
            f"The harness {harness.id} runs code that the model writes. Set env.args.runtime=docker, or "
            "let it run on this machine, as you, with env.args.trust_model_code=true."
        )
    _ensure_named(options, config, fence)
    return config


def ensure_named_scoring(options: VerifiersOptions, agent: Any, tasks: Iterable[Any], fence: Fence) -> None:
    """From 0.5, each task may bring a runtime and a judge for its scoring, which the config does not show."""
    if hasattr(agent, "scoring"):
        from verifiers.v1.configs.scoring import resolve_scoring

        for scoring in (task.scoring for task in tasks):
            if scoring.runtime or scoring.judge:
                _ensure_named(options, resolve_scoring(scoring, agent.scoring), fence)


def ensure_confined_scoring(options: VerifiersOptions, runtime: Any, task: Any) -> None:
    """Under verifiers' own defaults that runtime is a sandbox, so its author may well run the model's code in it."""
    if _confines(runtime) or options.runtime is not None or options.trust_model_code:
        return
    for hook in (*task.hooks("reward"), *task.hooks("metric")):
        if {"runtime", "deployment"} & inspect.signature(hook).parameters.keys():
            raise OptionsError(
                f"The task's {hook.__name__}() uses the runtime, and may run the model's code in it. Set "
                "env.args.runtime=docker, or let it run on this machine, as you, with env.args.runtime=subprocess."
            )


def _confines(runtime: Any) -> bool:
    if runtime.type == "custom":  # someone's own class, which may be no more than a subprocess
        return bool(runtimes.backend_cls(runtime).SUPPORTS_TASK_IMAGES)
    return bool(runtime.type != "subprocess")


def _ensure_named(options: VerifiersOptions, config: BaseModel, fence: Fence) -> None:
    for part in _parts(config):
        if isinstance(part, BaseClientConfig):
            fence.check(urlsplit(part.base_url).hostname or "")
        runtime: Any = getattr(part, "runtime", None)
        remote = isinstance(runtime, BaseModel) and not runtimes.runtime_is_local(runtime)
        if (
            remote
            and json.dumps(name := getattr(runtime, "import_path", runtime.type)) not in options.model_dump_json()
        ):
            raise OptionsError(
                f"The package would run its agent, a tool server or its scoring in {name}'s cloud. Name a runtime: the "
                "agent's in env.args.runtime, a tool server's in env.args.options, the scoring's in env.args.config."
            )


def _table(choice: str | dict[str, Any], key: str) -> dict[str, Any]:
    return {key: choice} if isinstance(choice, str) else copy.deepcopy(choice)


def _parts(value: object) -> Iterator[BaseModel]:
    if isinstance(value, BaseModel):
        yield value
        value = dict(value)
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _parts(part)
