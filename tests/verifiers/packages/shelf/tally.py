"""Several turns: keep a running total for a scripted user."""

import itertools

import verifiers.v1 as vf

__all__ = ["Tallies", "TallyEnv"]


class Data(vf.TaskData):
    numbers: list[int]


class Tally(vf.Task[Data]):
    @vf.reward
    async def totals(self, trace: vf.Trace) -> float:
        said = [(message.content or "").strip() for message in trace.assistant_messages]
        totals = map(str, itertools.accumulate(self.data.numbers))
        return sum(reply == total for reply, total in zip(said, totals, strict=False)) / len(self.data.numbers)


class TallyEnv(vf.SingleAgentEnv):
    async def run(self, task, agents):
        async with agents.agent.interaction(task) as interaction:
            for number in task.data.numbers:
                if (await interaction.turn(f"Add {number}")).terminated:
                    break


class Tallies(vf.Taskset[Tally, vf.TasksetConfig]):
    INFINITE = True

    def load(self):
        return (Tally(Data(numbers=[first, first % 7]), self.config.task) for first in itertools.count(1))
