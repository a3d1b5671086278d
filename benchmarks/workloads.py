"""What both sides of a comparison are given. Peers import this, so it needs only the standard library."""

import random
from dataclasses import dataclass

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP, TASKS, TEMPERATURE, LR = 8, 2, 0.8, 1e-6
STEPS = (1, 2, 3)
"""The last is timed. The first, on short prompts, makes the optimiser's state, and the second takes the memory."""
_WORDS = "river stone light horse winter bread garden window letter storm market bridge island clock forest mirror"


@dataclass(frozen=True)
class Workload:
    prompt_words: int
    """Each is one token. The chat template and the request add 40."""
    turns: int
    reply_tokens: int
    """The cap for each turn. A story is asked for so that nearly every reply reaches it, on either side."""

    def prompts(self, step: int) -> list[str]:
        words = self.prompt_words if step > 1 else 3
        draws = (random.Random(f"{step} {task}").choices(_WORDS.split(), k=words) for task in range(TASKS))
        return [f"Words: {' '.join(draw)}\nWrite a long story with these." for draw in draws]

    @property
    def follow_ups(self) -> list[str]:
        return ["Now tell at length what happened on the next day, and who came."] * (self.turns - 1)


WORKLOADS = {
    "short prompts": Workload(110, 1, 48),
    "long prompts": Workload(560, 1, 48),
    "multi-turn": Workload(110, 3, 24),
}
