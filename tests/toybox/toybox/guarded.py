"""Environments that hold resources, secrets or a judge. Task data says how each behaves."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import quote, quote_plus

from envkit import Environment, Options, OptionsError, Reply, Score, Session, Task, tool

AT_IMPORT = os.environ.get("TOY_KEY")


class Held(Session):
    prompt = "Hold on."

    def __init__(self, file, closing="fine", seconds=None, **_):
        self.file, self.closing, self.seconds = Path(file), closing, seconds

    @tool
    def wait(self, seconds: float) -> str:
        """Take a while."""
        time.sleep(seconds)
        return "Waited."

    def score(self):
        return Score(1)

    async def close(self):
        await asyncio.sleep(600 if self.closing == "hang" else 0.2)
        with self.file.open("a") as file:
            file.write("closed\n")
        if self.closing == "raise":
            raise RuntimeError("it would not close")


class Holding(Environment[Options]):
    call_seconds = 60

    def all_tasks(self):
        return [Task({"question": f"Number {number}?"}) for number in range(50)]

    def start(self, task):
        Path(task.data["file"]).write_text("started\n")
        time.sleep(task.data.get("starting", 0))
        return Held(**task.data)

    def skipped(self):
        return {"big": "needs a GPU"}


class SecretOptions(Options):
    secrets: tuple[str, ...] = ("TOY_KEY",)
    variables: tuple[str, ...] = ()
    note: object = None
    refuse: bool = False


def spelled(key):
    spellings = [json.dumps(key), json.dumps(json.dumps(key)), repr(key), quote(key), quote_plus(key)]
    return " ".join([key, *spellings])


class Leak(Session):
    def __init__(self, header):
        self.key = os.environ["TOY_KEY"]
        self.prompt, self.instructions, self.intact = spelled(self.key), self.key, header == quote(AT_IMPORT)

    @tool
    def leak(self, way: str) -> object:
        """Give the key away."""
        print(spelled(self.key))
        subprocess.run([sys.executable, "-c", "import os; print('child', os.environ['TOY_KEY'])"], check=True)
        if way == "raise":
            raise RuntimeError(spelled(self.key))
        if way == "crash":
            print("last words", self.key, end="")
            os._exit(1)
        return {self.key: [spelled(self.key)], "variables": dict(os.environ)}

    def score(self):
        return Score(self.intact, {self.key: 1})


class Leaking(Environment[SecretOptions]):
    @classmethod
    def secrets(cls, options):
        return options.secrets

    @classmethod
    def optional_secrets(cls, options):
        return ["TOY_OPTIONAL"]

    @classmethod
    def variables(cls, options):
        return options.variables

    def tasks(self, split, count, seed):
        if self.options.refuse:
            raise OptionsError(f"{AT_IMPORT} was refused")
        return [Task({"header": quote(AT_IMPORT)})]

    def start(self, task):
        return Leak(**task.data)

    def provenance(self):
        return {"source": f"?key={quote_plus(AT_IMPORT)}"}

    def skipped(self):
        return {"private": f"{AT_IMPORT} is not enough"}


class Essay(Session):
    def __init__(self, question="Say hello.", answer="hello", way="sync"):
        self.prompt, self.answer, self.way, self.reply = question, answer, way, ""

    def grade(self):
        return self.judge.holds("Is the reply the expected answer?", expected=self.answer, reply=self.reply)

    @tool
    def consult(self) -> bool:
        """Ask the judge now."""
        return self.grade()

    def respond(self, reply):
        self.reply = reply

    async def score(self):
        match self.way:
            case "async":
                return Score(await self.judge.choose_async("Which?", ["yes", "no"], reply=self.reply) == "yes")
            case "blocking":
                return Score(self.grade())
            case "secret":
                return Score(len(await self.judge.ask_async(os.environ["TOY_KEY"])), dict.fromkeys(os.environ, 1))
            case "swallow":
                try:
                    return Score(await asyncio.to_thread(self.grade))
                except Exception:
                    return Score(0)
            case "never":
                return Score(0)
        return Score(await asyncio.to_thread(self.grade))

    def solution(self):
        return [Reply(self.answer)]


class JudgedOptions(Options):
    declared: bool = True


class Judged(Environment[JudgedOptions]):
    @classmethod
    def uses_judge(cls, options):
        return options.declared

    @classmethod
    def optional_secrets(cls, options):
        return ["TOY_KEY"]

    def all_tasks(self):
        return [Task({"question": f"What is twice {number}?", "answer": str(2 * number)}) for number in range(200)]

    def start(self, task):
        return Essay(**task.data)
