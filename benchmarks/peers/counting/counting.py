"""Drill's counting task for verifiers. All episodes share one tool server, which is its fastest way."""

import verifiers.v1 as vf

__all__ = ["Counting"]


class Numbers(vf.Toolset[vf.SharedToolsetConfig]):
    @vf.tool
    async def successor(self, number: int) -> str:
        """The next number."""
        return str(number + 1)


class Count(vf.Task[vf.TaskData]):
    @vf.reward
    async def counted(self, trace: vf.Trace) -> float:
        return float(trace.num_turns > 1)


class Counting(vf.Taskset[Count, vf.TasksetConfig]):
    @classmethod
    def toolsets(cls, config: vf.TasksetConfig) -> list[Numbers]:
        return [Numbers(vf.SharedToolsetConfig())]

    def load(self) -> list[Count]:
        return [Count(vf.TaskData(prompt=f"Count on from {start}."), self.config.task) for start in range(100)]


if __name__ == "__main__":
    Numbers.run()
