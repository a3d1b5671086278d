"""Run by a package's own Python: loads it with each of several `env.args`, since importing verifiers takes seconds."""

import asyncio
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
    facts = environment.provenance()
    if facts["runtime"] == "subprocess":
        facts["valid"] = asyncio.run(environment.start(splits["train"][0]).validate())
    return facts | {split: {task.id: task.data for task in tasks} for split, tasks in splits.items()}


print(json.dumps({name: load(args) for name, args in json.loads(sys.argv[1]).items()}))
