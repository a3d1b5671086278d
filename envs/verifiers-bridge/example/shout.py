"""Write two words in capitals. A plain verifiers package: it knows nothing of rollproof."""

import difflib
import itertools

import verifiers.v1 as vf

__all__ = ["Shouts"]

COLOURS = ("red", "green", "blue", "black", "white", "brown", "pink", "grey", "gold", "silver")
THINGS = ("door", "fish", "train", "house", "bird", "stone", "cup", "road", "hat", "boat", "lamp", "tree")


class ShoutData(vf.TaskData):
    answer: str


class Shout(vf.Task[ShoutData]):
    @vf.reward
    async def similarity(self, trace: vf.Trace) -> float:
        return difflib.SequenceMatcher(None, trace.last_reply.strip(), self.data.answer).ratio()


class Shouts(vf.Taskset[Shout, vf.TasksetConfig]):
    def load(self) -> list[Shout]:
        texts = map(" ".join, itertools.product(COLOURS, THINGS))
        rows = (ShoutData(prompt=f"Write in capitals: {text}", answer=text.upper()) for text in texts)
        return [Shout(data, self.config.task) for data in rows]
