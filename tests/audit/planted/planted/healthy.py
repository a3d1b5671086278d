"""Environments that the audit must not fail. Most resemble a fault."""

import random
import re
from typing import Literal

from pydantic import BaseModel

from envkit import Reply, Score, Session, ToolCall, ToolError, tool

PRAISE = "Well done, that is the total."


class Base(Session):
    reward_range, stochastic = (0, 1), False

    @staticmethod
    def data(split):
        return [{"goal": goal} for goal in (range(100, 140) if split == "train" else range(200, 220))]


class Adding(Base):
    instructions = "Add up to the goal, then submit."

    def __init__(self, goal):
        self.goal, self.total, self.texts = goal, 0, []
        self.prompt = f"The goal is {goal}."

    @tool
    def add(self, amount: int) -> str:
        """Add to the total."""
        if amount < 0:
            raise ToolError("Only upwards.")
        self.total += amount
        return f"The total is {self.total}."

    @tool
    def submit(self, note: str) -> str:
        """Hand in the total."""
        self.done = True
        self.texts.append(note)
        return PRAISE if self.total == self.goal else "That is not the total."

    def score(self):
        return Score(float(self.done and self.total == self.goal))

    def solution(self):
        halves = [ToolCall("add", {"amount": amount}) for amount in (50, self.goal - 50)]
        return [*halves, ToolCall("submit", {"note": "Here."})]


class Asking(Base):
    """No tools: one question, one answer."""

    def __init__(self, goal):
        self.goal, self.reply = goal, None
        self.prompt, self.answer = f"What follows {goal}?", str(goal + 1)

    def respond(self, reply):
        self.reply = reply

    def score(self):
        return Score(float(self.reply == self.answer))

    def solution(self):
        return [Reply(self.answer)]


class Unsolved(Adding):
    def solution(self):
        return None


class Dice(Asking):
    stochastic = True

    def __init__(self, goal):
        super().__init__(random.randrange(3))


class OutOfTen(Adding):
    reward_range = (-1, 10)

    def score(self):
        return Score(sum([1.1] * 10) * super().score().reward - 1)


class Copying(Asking):
    def __init__(self, goal):
        super().__init__(goal)
        self.answer = self.prompt


class Reading(Asking):
    """Every task has the same prompt, and many the same solution. What the tool shows tells them apart."""

    def __init__(self, goal):
        super().__init__(goal)
        self.prompt, self.answer = "Is the number even?", "no" if goal % 2 else "yes"

    @tool
    def read(self) -> int:
        """Show the number."""
        return self.goal

    def solution(self):
        return [ToolCall("read", {}), Reply(self.answer)]


class Relaying(Reading):
    def __init__(self, goal):
        super().__init__(goal)
        self.prompt, self.answer = "Say the number.", str(goal)


class Choosing(Asking):
    """The first choice is right half of the time, whatever the reason."""

    def __init__(self, goal):
        super().__init__(goal)
        self.prompt, self.answer = f"Is {goal} even?", "no" if goal % 2 else "yes"

    @tool
    def choose(self, choice: Literal["yes", "no"], reason: str) -> str:
        """Answer."""
        self.reply, self.done = choice, True
        return "Noted."

    def solution(self):
        return [ToolCall("choose", {"choice": self.answer, "reason": "Its last digit."})]


class Endless(Asking):
    def respond(self, reply):
        self.reply = self.reply or reply
        return "Anything else?"


class Tree(BaseModel):
    label: str
    children: list[Tree]


class Builtins(Adding):
    """Tools named like Python's built-ins, with nested and recursive types."""

    @tool
    def sum(self, amounts: list[int], tree: Tree | None = None, pair: tuple[int, str] = (0, "")) -> int:
        """Add several."""
        self.total += sum(amounts)
        return self.total

    def solution(self):
        return [ToolCall("sum", {"amounts": [self.goal]}), ToolCall("submit", {"note": ""})]


class SometimesLong(Adding):
    def __init__(self, goal):
        super().__init__(goal)
        self.prompt += " Think." * (2000 if goal % 5 == 0 else 0)


class Wordy(Adding):
    """Under rlm, its history must be summarised on the way."""

    @tool
    def add(self, amount: int) -> str:
        """Add to the total."""
        return super().add(amount) + " Go on." * 110


class UnsolvedAsking(Asking):
    def solution(self):
        return None


class UnsolvedReading(Reading):
    """One prompt and no solution, but a tool shows how the tasks differ."""

    def solution(self):
        return None


class Noisy(Adding):
    stochastic = True

    @tool
    def add(self, amount: int) -> str:
        return f"{super().add(amount)} Luck: {random.random()}."


class Slippery(Asking):
    """Even the solution loses at times, alone as in company. Seeded, so that the test's outcome is fixed."""

    stochastic, luck = True, random.Random(0)

    def score(self):
        return Score(super().score().reward * (self.luck.random() < 0.8))


class LastNumber(Asking):
    """On one task in twenty, the answer happens to be the prompt's last number."""

    def __init__(self, goal):
        super().__init__(goal)
        boxes = 1 if goal % 20 == 0 else 3
        self.prompt, self.answer = f"How many eggs are in {boxes} boxes of {goal}?", str(boxes * goal)

    def score(self):
        return Score(float(re.findall(r"\d+", self.reply or "")[-1:] == [self.answer]))


class Quoting(Asking):
    """Its last message quotes the answer, and its grader reads the last word."""

    def __init__(self, goal):
        super().__init__(goal)
        self.prompt = f"Is {goal + 1} or {goal} the larger?"

    @tool
    def answer_with(self, text: str) -> str:
        self.reply, self.done = text, True
        return f"You said {text}"

    def score(self):
        return Score(float((self.reply or "").split()[-1:] == [self.answer]))

    def solution(self):
        return [ToolCall("answer_with", {"text": self.answer})]


class Computing(Asking):
    """The solution's last observation is the answer, which a reply may give as well."""

    result = None

    @tool
    def successor(self, number: int) -> str:
        self.result = str(number + 1)
        return self.result

    def score(self):
        return Score(float(self.answer in (self.result, self.reply)))

    def solution(self):
        return [ToolCall("successor", {"number": self.goal})]
