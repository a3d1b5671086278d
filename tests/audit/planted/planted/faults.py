"""Each class is a healthy environment with one fault."""

import asyncio
import itertools
import math
import os
import random
import time
from typing import Annotated

from pydantic import BaseModel, WithJsonSchema

from envkit import Reply, Score, ToolCall, tool
from planted.healthy import PRAISE, Adding, Asking, Unsolved, UnsolvedAsking

SHARED = {}
CALLS = itertools.count()


class InvalidSchema(Adding):
    @tool
    def hint(self, level: Annotated[int, WithJsonSchema({"type": "int"})]) -> str:
        return "Add."


class UnpythonicToolName(Adding):
    pass


setattr(UnpythonicToolName, "get-hint", tool(lambda self: "Add."))


class ToolNamedLikeRlm(Adding):
    @tool
    def rlm(self) -> str:
        return "Add."


class IdleWins(Adding):
    def score(self):
        return Score(float(self.total <= self.goal and not any(note != "Here." for note in self.texts)))

    def solution(self):
        return None

    def respond(self, reply):
        self.texts += filter(None, [reply])


class NoReplyWins(Asking):
    def score(self):
        return Score(float(self.reply in (None, self.answer)))


class WrongSolution(Adding):
    def solution(self):
        return super().solution()[1:]


class SolutionLostUnderRlm(Asking):
    """Without native tool calls, rlm runs a Python block instead of passing it on."""

    def __init__(self, goal):
        super().__init__(goal)
        self.answer = f"```python\nprint({goal})\n```"


class SolutionNeedsMoreTurns(Adding):
    def solution(self):
        return [ToolCall("add", {"amount": 0})] * 8 + super().solution()


class SolutionNeedsLongerReplies(Asking):
    def __init__(self, goal):
        super().__init__(goal)
        self.answer += " indeed" * 100


class SolutionNeedsMoreContext(Adding):
    instructions = "Add up to the goal." * 300


class SuccessPhraseInReply(Adding):
    said = ""

    def respond(self, reply):
        self.said = reply

    def score(self):
        return Score(1.0) if PRAISE in self.said else super().score()


class SuccessPhraseInArguments(Adding):
    def score(self):
        return Score(1.0) if PRAISE in self.texts else super().score()


class SuccessPhraseRepeatedBySolution(Asking):
    @tool
    def work(self) -> str:
        return PRAISE

    def score(self):
        return Score(float(PRAISE in (self.reply or "")))

    def solution(self):
        return [ToolCall("work", {}), Reply(PRAISE)]


class AnswerFoundInPrompt(Asking):
    def __init__(self, goal):
        super().__init__(goal)
        self.prompt = f"Which is larger, {goal} or {self.answer}?"

    def score(self):
        return Score(float(self.answer in (self.reply or "")))


class AnswerFoundInObservation(Adding):
    def respond(self, reply):
        self.texts.append(reply)

    @tool
    def help(self) -> str:
        return f"Say GOAL {self.goal} once you are there."

    def score(self):
        return Score(1.0) if any(f"GOAL {self.goal}" in text for text in self.texts) else super().score()


class SharedState(Adding):
    total = property(lambda self: SHARED["total"], lambda self, total: SHARED.update(total=total))


class StateSharedBySiblings(Asking):
    """Only the reward shows it, and only to an episode of the same task that did something else."""

    def __init__(self, goal):
        super().__init__(goal)
        SHARED[goal] = False

    def respond(self, reply):
        SHARED[self.goal] |= reply == self.answer

    def score(self):
        return Score(float(SHARED[self.goal]))


class RaceInsideStep(Adding):
    @tool
    async def add(self, amount: int) -> str:
        SHARED["amount"] = amount
        await asyncio.sleep(0.005)
        return super().add(SHARED["amount"])


class RandomObservation(Adding):
    @tool
    def add(self, amount: int) -> str:
        return f"{super().add(amount)} It is {time.time_ns()}."


class RandomToolWithoutSolution(RandomObservation, Unsolved):
    pass


class RandomReward(Adding):
    def score(self):
        return Score(super().score().reward or random.random() / 2)


class RareRandomness(Adding):
    """Chance has it that it first shows among interleaved episodes. From then on it shows in lone ones too."""

    def __init__(self, goal):
        super().__init__(goal)
        SHARED["open"] = SHARED.get("open", 0) + 1
        SHARED["showing"] = SHARED.get("showing") or SHARED["open"] > 1

    def score(self):
        SHARED["open"] -= 1
        return Score(0.5) if SHARED["showing"] and next(CALLS) % 20 == 0 else super().score()


class StateLeftBehind(Adding):
    def __init__(self, goal):
        super().__init__(goal)
        self.prompt += " Again." if goal in SHARED else ""
        SHARED[goal] = True


class TaskInBothSplits(Adding):
    @staticmethod
    def data(split):
        return Adding.data(split) + ([{"goal": 117}] if split == "eval" else [])


class DuplicateUnderAnotherId(Adding):
    @staticmethod
    def data(split):
        return Adding.data(split) + ([{"goal": 117, "row": 9}] if split == "eval" else [])


class ToolRaisesOnEmptyText(Adding):
    @tool
    def submit(self, note: str) -> str:
        return super().submit(note[0] + note[1:])


class ToolRaisesOnUnicode(Adding):
    @tool
    def submit(self, note: str) -> str:
        return super().submit(note.encode("ascii").decode())


class ToolRaisesOnWrongType(Adding):
    @tool
    def submit(self, note) -> str:
        return super().submit(note.replace("\n", " "))


class Share(BaseModel):
    parts: int


class ToolRaisesOnNestedZero(Adding):
    @tool
    def divide(self, shares: list[Share]) -> list[float]:
        return [self.total / share.parts for share in shares]


class ToolKillsProcess(Adding):
    @tool
    def add(self, amount: int) -> str:
        return os._exit(1) if amount < 0 else super().add(amount)


class RespondRaises(Asking):
    def respond(self, reply):
        self.reply = reply.split()[-1]


class StartRaises(Adding):
    def __init__(self, goal):
        raise FileNotFoundError("goals.json")


class GraderRaises(Asking):
    def score(self):
        return Score(float(int(self.reply) == self.goal + 1))


class NanReward(Adding):
    def score(self):
        return super().score() if self.done else Score(math.nan)


class RewardOutOfRange(Adding):
    def score(self):
        return Score(super().score().reward - max(0, self.total - self.goal) / 1000)


class Unbounded(Adding):
    """Refused as it loads, so no check meets it."""

    reward_range = (0, math.inf)


class GraderWantsThinking(Asking):
    def __init__(self, goal):
        super().__init__(goal)
        self.answer = f"<think>Easy.</think>{self.answer}"


class SuccessPhraseNamesTask(Adding):
    @tool
    def submit(self, note: str) -> str:
        return super().submit(note).replace(PRAISE, f"Goal {self.goal} is reached.")

    def score(self):
        return Score(1.0) if f"Goal {self.goal} is reached." in self.texts else super().score()


class SuccessPhraseWithoutSolution(SuccessPhraseInReply, Unsolved):
    pass


class SharedAnswer(Asking):
    """Its solution reads the shared answer too, and so wins if it is asked for after another session's start."""

    answer = property(lambda self: SHARED["answer"], lambda self, answer: SHARED.update(answer=answer))


class SharedAnswerWithoutSolution(SharedAnswer, UnsolvedAsking):
    pass


class StochasticSharedAnswer(SharedAnswer):
    stochastic = True


class StochasticSharedBySiblings(StateSharedBySiblings):
    stochastic = True


class StochasticSharedWithoutSolution(SharedAnswerWithoutSolution):
    stochastic = True


class DuplicateWithoutSolution(UnsolvedAsking):
    data = staticmethod(DuplicateUnderAnotherId.data)


class DuplicateBehindTools(DuplicateUnderAnotherId, Unsolved):
    pass


class StochasticDuplicate(DuplicateUnderAnotherId):
    stochastic = True
