"""With a tool: report an account's balance."""

import verifiers as vf
from datasets import Dataset
from openai import AsyncOpenAI


def balance(account: int) -> str:
    """Look up an account.

    Args:
        account: Its number.
    """
    return f"{account * 3} coins"


def _last(completion):
    return (completion[-1]["content"] or "") if completion else ""


def reported(completion, answer):
    return float(_last(completion) == answer)


def letters(completion):
    return sum(map(str.isalpha, _last(completion))) / (len(_last(completion)) or 1)


def brittle(completion):
    return float(_last(completion))


async def self_judged(state):
    await state["client"].client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Good?"}])
    return 1.0


class Chatty(vf.ToolEnv):
    async def env_response(self, messages, state, **kwargs):
        await self.get_model_response(state, [vf.UserMessage(content="Play the bank's clerk.")])
        return await super().env_response(messages, state, **kwargs)


def load_environment(fault: str = "", judge_port: int = 0, max_turns: int = 4):
    async def judged():
        async with AsyncOpenAI(base_url=f"http://localhost:{judge_port}/v1", api_key="none", max_retries=0) as judge:
            await judge.chat.completions.create(model="m", messages=[{"role": "user", "content": "Good?"}])
        return 1.0

    rubric = vf.Rubric(funcs=[reported, letters], weights=[1.0, 0.2])
    if extra := {"brittle": brittle, "self_judged": self_judged, "judged": judged}.get(fault):
        rubric.add_reward_func(extra, 0.0)
    rows = [{"question": f"What is in account {n}", "answer": balance(n), "info": {"number": n}} for n in range(1, 41)]
    kind = Chatty if fault == "chatty" else vf.ToolEnv
    return kind(dataset=Dataset.from_list(rows), tools=[balance], rubric=rubric, max_turns=max_turns)
