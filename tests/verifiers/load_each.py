"""Run by a package's own Python: loads it with each of several `env.args`, since importing verifiers takes seconds."""

import json
import sys

from envkit import OptionsError
from verifiers_bridge import Verifiers
from verifiers_bridge.options import VerifiersOptions


def load(args):
    try:
        environment = Verifiers(VerifiersOptions(**args))
    except OptionsError as error:
        return {"refused": str(error)}
    splits = {split: environment.tasks(split, 99, 0) for split in ("train", "eval")}
    return environment.provenance() | {split: {task.id: task.data for task in tasks} for split, tasks in splits.items()}


print(json.dumps({name: load(args) for name, args in json.loads(sys.argv[1]).items()}))
