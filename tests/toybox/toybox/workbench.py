"""An environment for whole runs under faults: every episode is two tool calls, and its reference solution earns 1."""

import os
import time
import zlib

from envkit import Environment, Options, Score, Session, Task, ToolCall, tool

print("noise on import")


class WorkbenchOptions(Options):
    hang_on: str | None = None
    """The task whose tool never returns, such as `train 2`."""


class Job(Session):
    def __init__(self, name, hangs):
        self.prompt, self.hangs, self.reward = f"Do {name}.", hangs, 0.0
        print('[0, "ok", null]')  # a line of the host's own protocol

    @tool
    def look(self) -> str:
        """See the task again."""
        return self.prompt

    @tool
    def work(self, text: str) -> str:
        """Hand in a text."""
        os.write(1, b"noise \xff without a line end")
        time.sleep(600 * self.hangs)
        self.done, self.reward = True, 1.0 if text == "done" else zlib.crc32(text.encode()) % 97 / 200
        return "Taken."

    def score(self):
        return Score(self.reward)

    def solution(self):
        return [ToolCall("look", {}), ToolCall("work", {"text": "done"})]


class Workbench(Environment[WorkbenchOptions]):
    def tasks(self, split, count, seed):
        return [Task({"name": f"{split} {number}"}) for number in range(count)]

    def start(self, task):
        return Job(task.data["name"], task.data["name"] == self.options.hang_on)
