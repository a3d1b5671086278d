"""The environment: its tasks by split, and a container for each episode."""

import contextlib
import functools
import hashlib
import random

from envkit import Environment, OptionsError, Split, Task, split_of
from terminal_bench.catalogue import Catalogue
from terminal_bench.machine import Machine
from terminal_bench.options import TerminalBenchOptions
from terminal_bench.runtime import VARIABLES, SandboxError
from terminal_bench.terminal import Terminal


class TerminalBench(Environment[TerminalBenchOptions]):
    stochastic = True  # a shell shows the time, process ids and the container's name
    call_seconds = 30 * 24 * 3600.0  # each step has its own time limit, but the queue for a container has none

    def __init__(self, options: TerminalBenchOptions) -> None:
        super().__init__(options)
        self.catalogue = Catalogue(options)

    @classmethod
    def secrets(cls, options: TerminalBenchOptions) -> list[str]:
        return options.secrets

    @classmethod
    def variables(cls, options: TerminalBenchOptions) -> list[str]:
        return [*VARIABLES, *options.variables]

    @functools.cached_property
    def machine(self) -> Machine:
        return Machine(self.options)

    def tasks(self, split: Split, count: int, seed: int) -> list[Task]:
        folders, share = list(self.catalogue.folders.values()), self.options.eval_share
        if split == "train" and (marked := [folder.name for folder in folders if folder.canary]):
            raise OptionsError(
                f"{len(marked)} of the {len(folders)} tasks carry a benchmark's canary, so they must not be trained on "
                f"({', '.join(marked[:5])}{', ...' if marked[5:] else ''}). "
                "Score them with flows.evaluate, or leave them out with env.args.exclude."
            )
        tasks = [each.task for each in folders if ("eval" if each.canary else split_of(each.name, share)) == split]
        if count and not tasks:
            raise OptionsError(
                f"None of the {len(folders)} tasks falls in the {split} split. "
                f"Select more tasks, or change env.args.eval_share={share:g}."
            )
        tasks.sort(key=lambda task: task.data["name"])
        random.Random(f"{split} {seed}").shuffle(tasks)
        return tasks[:count]

    async def start(self, task: Task) -> Terminal:
        if (folder := self.catalogue.folders.get(task.data["name"])) is None:
            raise SandboxError(f"env.args selects no task named {task.data['name']}.")
        held = contextlib.AsyncExitStack()
        container, workdir = await held.enter_async_context(self.machine.start(folder))
        return Terminal(self.machine, folder, container, workdir, held)

    def skipped(self) -> dict[str, str]:
        return self.catalogue.skipped

    def provenance(self) -> dict[str, str]:
        folders, machine = self.catalogue.folders.values(), self.machine
        return {
            "data_sha256": hashlib.sha256("".join(sorted(each.task.id for each in folders)).encode()).hexdigest(),
            "runtime": f"{machine.runtime.name} {machine.runtime.version}",
            "limits": "enforced" if self.options.enforce_limits else "NOT enforced",
            "sandboxes": str(min(int(1 / machine.slots.share(each.config.environment)) for each in folders)),
            "splits": "eval" if self.options.eval_share == 1 else "train, eval",
        }
