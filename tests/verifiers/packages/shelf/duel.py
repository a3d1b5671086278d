"""Two agents."""

import verifiers.v1 as vf
from capitals import Capitals

__all__ = ["Capitals", "Duel"]


class Config(vf.EnvConfig):
    red: vf.AgentConfig = vf.AgentConfig()
    blue: vf.AgentConfig = vf.AgentConfig()


class Duel(vf.Env[Config]):
    async def run(self, task, agents):
        await agents.red.run(task)
        await agents.blue.run(task)
