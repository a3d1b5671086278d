"""Names a container as its agent's runtime."""

import verifiers.v1 as vf
from capitals import Capitals

__all__ = ["Boxed", "Capitals"]


class Config(vf.EnvConfig):
    solver: vf.AgentConfig = vf.AgentConfig(runtime=vf.DockerConfig())


class Boxed(vf.Env[Config]):
    async def run(self, task, agents):
        await agents.solver.run(task)
