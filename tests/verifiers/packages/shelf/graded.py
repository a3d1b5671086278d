"""Uses what verifiers 0.5 added: scoring by task, dropped traces, nudges and runtimes of one's own."""

import verifiers.v1 as vf
from verifiers.v1.configs.scoring import ScoringConfig
from verifiers.v1.runtimes import SubprocessBackend

__all__ = ["Graded"]


class Bare(SubprocessBackend):
    """A runtime that confines nothing."""


class Remote(SubprocessBackend):
    is_local = False


SCORINGS = {
    "plain": ScoringConfig(),
    "remote": ScoringConfig(mode="isolated", runtime={"type": "custom", "import_path": "graded.Remote"}),
    "judged": ScoringConfig(judge={"base_url": "http://localhost/v1"}),
}


class Data(vf.TaskData):
    number: int


class Grade(vf.Task[Data]):
    async def setup(self, trace, deployment):
        trace.info["directory"] = (await deployment.workspace.run(["pwd"], {})).stdout

    async def validate(self, trace, runtime):
        return trace.info["directory"] == (await runtime.run(["pwd"], {})).stdout

    async def nudge(self, trace):
        return "Go on." if trace.last_reply == "Wait" else None

    @vf.reward
    async def graded(self, trace: vf.Trace) -> float | None:
        if trace.last_reply == "Drop":
            trace.drop("the judge was unsure")
        return None if trace.last_reply == "Pass" else 1.0


class Config(vf.TasksetConfig):
    last_scoring: str = "plain"


class Graded(vf.Taskset[Grade, Config]):
    def load(self):
        for number in range(40):
            scoring = SCORINGS[self.config.last_scoring if number == 39 else "plain"]
            yield Grade(Data(prompt=f"Say {number}", number=number, scoring=scoring), self.config.task)
