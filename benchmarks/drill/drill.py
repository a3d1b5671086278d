"""The benchmarks' environment. It costs next to nothing itself."""

import json
import zlib
from pathlib import Path

from envkit import Environment, Options, Score, Session, Split, Task, tool


class DrillOptions(Options):
    script: str | None = None
    """A JSON file of `prompts` and `follow_ups`. Without one, the task is to count with a tool."""


class Story(Session):
    def __init__(self, prompt: str, follow_ups: list[str]) -> None:
        self.prompt, self._follow_ups, self._said = prompt, iter(follow_ups), ""

    def respond(self, reply: str) -> str | None:
        self._said += reply
        return next(self._follow_ups, None)

    def score(self) -> Score:
        return Score(zlib.crc32(self._said.encode()) / 2**32)  # so that no group is flat


class Counting(Session):
    def __init__(self, start: int) -> None:
        self.prompt, self._count = f"Count on from {start}.", 0

    @tool
    def successor(self, number: int) -> int:
        """The next number."""
        self._count += 1
        return number + 1

    def score(self) -> Score:
        return Score(float(self._count > 0))


class Drill(Environment[DrillOptions]):
    def tasks(self, split: Split, count: int, seed: int) -> list[Task]:
        if not self.options.script:
            return [Task({"start": 2 * number + (split == "eval")}) for number in range(count)]
        script = json.loads(Path(self.options.script).read_bytes())
        if split == "eval":
            return [Task({"prompt": "Say hello.", "follow_ups": []})]
        return [Task({"prompt": prompt, "follow_ups": script["follow_ups"]}) for prompt in script["prompts"][:count]]

    def start(self, task: Task) -> Session:
        return Story(**task.data) if "prompt" in task.data else Counting(**task.data)
