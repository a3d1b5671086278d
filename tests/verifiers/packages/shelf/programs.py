"""Its reward runs what the model wrote, and it has a judge with a default endpoint."""

import verifiers.v1 as vf

__all__ = ["Programs"]


class Grading(vf.TaskConfig):
    judge: vf.JudgeConfig = vf.JudgeConfig(base_url="http://localhost/v1")


class Program(vf.Task[vf.TaskData, vf.State, Grading]):
    @vf.reward
    async def runs(self, trace: vf.Trace, runtime: vf.Runtime) -> float:
        return float((await runtime.run(["python3", "-c", trace.last_reply], {})).exit_code == 0)


class Config(vf.TasksetConfig):
    task: Grading = Grading()


class Programs(vf.Taskset[Program, Config]):
    def load(self):
        return [Program(vf.TaskData(prompt=f"Print {number}"), self.config.task) for number in range(40)]
