"""With a tool: report what a locker holds."""

import verifiers.v1 as vf

__all__ = ["Lockers"]


class Keys(vf.Toolset[vf.SharedToolsetConfig]):
    TOOL_PREFIX = "locker"

    @vf.tool
    async def open(self, number: int) -> str:
        """Open a locker."""
        return f"{number * 3} coins"


class Data(vf.TaskData):
    number: int


class Locker(vf.Task[Data]):
    @vf.stop
    async def enough(self, trace: vf.Trace) -> bool:
        return trace.num_turns >= 3

    @vf.reward
    async def reported(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == f"{self.data.number * 3} coins")


class Lockers(vf.Taskset[Locker, vf.TasksetConfig]):
    @classmethod
    def toolsets(cls, config):
        return [Keys(vf.SharedToolsetConfig())]

    def load(self):
        return [Locker(Data(prompt=f"What is in locker {n}", number=n), self.config.task) for n in range(1, 41)]


if __name__ == "__main__":
    Keys.run()
