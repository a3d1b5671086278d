"""A verifiers package as an environment. Nothing of verifiers is imported before the fence is up."""

import importlib
import importlib.metadata
import importlib.util
import os
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envkit import Environment, OptionsError, Split, Task
from verifiers_bridge.catalogue import Catalogue
from verifiers_bridge.fence import Fence
from verifiers_bridge.options import VerifiersOptions
from verifiers_bridge.session import Episode
from verifiers_bridge.source import Source

# For the harnesses' own installs and containers.
_VARIABLES = ("UV_CACHE_DIR", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_FIND_LINKS", "DOCKER_HOST", "XDG_RUNTIME_DIR")


class Verifiers(Environment[VerifiersOptions]):
    def __init__(self, options: VerifiersOptions) -> None:
        super().__init__(options)
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
        self._fence = Fence(options)
        self._fence.erect()
        try:
            self._source, eval_source = self._load(options.taskset, options.options), None
            if options.eval_taskset or options.eval_options is not None:
                inherited = options.options if options.eval_taskset in (None, options.taskset) else {}
                arguments = inherited if options.eval_options is None else options.eval_options
                eval_source = self._load(options.eval_taskset or options.taskset, arguments)
            self._catalogue = Catalogue(self._source, eval_source, options.eval_share)
        finally:
            self._fence.raise_breach()
        source, native = self._catalogue.find(self._catalogue.first)
        weights = source.weights(native)
        gains, losses = (sum(weight for weight in weights if weight * sign > 0) for sign in (1, -1))
        self.reward_range, self.stochastic = options.reward_range or (losses, gains or 1.0), options.stochastic

    @classmethod
    def secrets(cls, options: VerifiersOptions) -> Sequence[str]:
        return options.secrets

    @classmethod
    def variables(cls, options: VerifiersOptions) -> Sequence[str]:
        return (*_VARIABLES, *options.variables)

    def tasks(self, split: Split, count: int, seed: int) -> Sequence[Task]:
        return self._catalogue.draw(split, count, seed)

    def start(self, task: Task) -> Episode:
        return Episode(task, *self._catalogue.find(task), self.options.solution, self._fence)

    def provenance(self) -> dict[str, str]:
        facts = {"verifiers": importlib.metadata.version("verifiers"), "python": platform.python_version()}
        facts |= self._source.facts | {"held_out": "by hash" if self._catalogue.by_hash else "as given"}
        if self.options.reward_range is None and self.reward_range[1] > 1:
            # With a bonus for the format on top, a forged answer would never reach the sum of the weights.
            facts["full_reward"] = "1"
        if self.options.eval_share == 1 and self._catalogue.by_hash:
            facts["splits"] = "eval"
        return facts | {"data_sha256": self._catalogue.sha256}

    def _load(self, taskset: str, arguments: dict[str, Any]) -> Source:
        name = taskset.rpartition("/")[2].partition("@")[0].replace("-", "_")
        release = importlib.metadata.version("verifiers")
        has_classic = tuple(map(int, release.split(".")[:2])) < (0, 4)
        module = importlib.import_module(name) if importlib.util.find_spec(name) else None
        if hasattr(module, "load_environment") and has_classic:
            from verifiers_bridge.classic import ClassicSource

            return ClassicSource(self.options, name, arguments)
        if has_classic:
            raise OptionsError(
                f"There is no module {name} with load_environment, and a taskset needs verifiers 0.4 or later, not "
                f"{release}. Check env.args.taskset."
            )
        if hasattr(module, "load_environment") and not hasattr(module, "__all__"):
            raise OptionsError(
                f"{name} has load_environment, which verifiers {release} no longer runs, and exports no Taskset. "
                "Unless it is built on an early verifiers.v1, set env.also_install=['verifiers==0.3.1']."
            )
        from verifiers_bridge.taskset import TasksetSource

        return TasksetSource(self.options, taskset, arguments, self._fence)
