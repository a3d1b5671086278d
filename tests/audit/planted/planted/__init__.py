"""`env.args.variant` names a session class of `faults` or `healthy`, which the real host then serves."""

import random

from envkit import Environment, Options, Task
from planted import faults, healthy


class PlantedOptions(Options):
    variant: str = "Adding"
    provenance: dict[str, str] | None = None


class Planted(Environment[PlantedOptions]):
    def __init__(self, options):
        super().__init__(options)
        self.variant = (vars(healthy) | vars(faults))[options.variant]
        self.reward_range, self.stochastic = self.variant.reward_range, self.variant.stochastic

    def tasks(self, split, count, seed):
        data = self.variant.data(split)
        random.Random(seed).shuffle(data)
        return [Task(each) for each in data[:count]]

    def provenance(self):
        return self.options.provenance or {}

    def start(self, task):
        return self.variant(task.data["goal"])
