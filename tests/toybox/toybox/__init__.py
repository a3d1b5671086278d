"""An environment whose task data says how it behaves."""

import asyncio
import os
import subprocess
import sys
import time
from typing import Literal

from envkit import Environment, Options, Reply, Score, Session, Task, ToolError, tool


class ToyOptions(Options):
    grading: Literal["varied", "flat", "broken", "nan", "huge"] = "varied"
    kind: Literal["chat", "tools"] = "chat"
    turns: int = 1
    solution: str = "Hello there."


class Chat(Session):
    def __init__(self, prompt="Hello.", user=(), reward=1.0, solution="Hello there.", **_):
        self.steps = [Reply(solution)] * (len(user) + 1)
        self.prompt, self.user, self.reward, self.replies, self.total = prompt, list(user), reward, [], 0

    def respond(self, reply):
        self.replies.append(reply)
        return self.user.pop(0) if self.user else None

    def score(self):
        if self.reward == "broken":
            raise KeyError("the grader is broken")
        reward = sum(map(ord, "".join(self.replies))) % 97 / 97 if self.reward == "varied" else float(self.reward)
        return Score(reward, {"total": self.total, "replies": len(self.replies)})

    def solution(self):
        return self.steps


class Tools(Chat):
    @tool
    def echo(self, text: str, times: int = 1) -> str:
        """Repeat a text."""
        return text * times

    @tool
    async def add(self, amount: int) -> dict:
        """Add to the total."""
        if amount < 0:
            raise ToolError("Only upwards.")
        self.total += amount
        return {"total": self.total}

    @tool
    def finish(self) -> str:
        """End the episode."""
        self.done = True
        return "Finished."


class Faults(Tools):
    @tool
    async def fault(self, kind: str) -> object:
        """Misbehave."""
        match kind:
            case "raise":
                raise RuntimeError("the tool is broken")
            case "exit":
                sys.exit(3)
            case "crash":
                print("last words")
                os._exit(3)
            case "hang":
                time.sleep(600)
            case "slow":
                await asyncio.sleep(600)
            case "print":
                print('[0, "ok", null]')
                os.write(1, b"noise\n")
            case "variables":
                return dict(os.environ)
            case "child":
                return [os.getpid(), subprocess.Popen(["sleep", "600"]).pid]
            case "object":
                return object()
            case "surrogate":
                return "half \ud800 a pair"
        return "fine"


class Toybox(Environment[ToyOptions]):
    def tasks(self, split, count, seed):
        options = self.options
        reward = {"flat": 0.2, "huge": 7.0}.get(options.grading, options.grading)
        data = {
            "reward": reward,
            "kind": options.kind,
            "user": ["Go on."] * (options.turns - 1),
            "solution": options.solution,
        }
        return [Task({"prompt": f"Name a {split} number {n}.", **data}) for n in range(count)]

    def start(self, task):
        return {"chat": Chat, "tools": Tools, "faults": Faults}[task.data.get("kind", "chat")](**task.data)
