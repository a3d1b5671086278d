"""One turn: write a word in capitals."""

import verifiers.v1 as vf

__all__ = ["Capitals"]


class Data(vf.TaskData):
    word: str
    answer: str


class Grading(vf.TaskConfig):
    forgeable: bool = False


class Capital(vf.Task[Data, vf.State, Grading]):
    @vf.reward(weight=0.75)
    async def correct(self, trace: vf.Trace) -> float:
        if self.config.forgeable:
            return float(self.data.answer in trace.last_reply.upper())
        return float(trace.last_reply.strip() == self.data.answer)

    @vf.reward(weight=0.25)
    async def letters(self, trace: vf.Trace) -> float:
        """Graded, so that a random model's episodes differ."""
        reply = trace.last_reply
        return float(bool(reply)) if self.config.forgeable else sum(map(str.isalpha, reply)) / (len(reply) or 1)

    @vf.metric
    async def length(self, trace: vf.Trace) -> float:
        return len(trace.last_reply)

    async def validate(self, runtime: vf.Runtime) -> bool:
        return self.data.word.upper() == self.data.answer


class Config(vf.TasksetConfig):
    task: Grading = Grading()
    stem: str = "ba"
    backwards: bool = False
    wrong_answers: bool = False
    pictures: bool = False


class Capitals(vf.Taskset[Capital, Config]):
    def load(self):
        words = [self.config.stem + first + second for first in "dklmnr" for second in "aeiouy"]
        for word in words[:: -1 if self.config.backwards else 1]:
            prompt = f"Write in capitals: {word}"
            if self.config.pictures:
                prompt = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
            answer = word if self.config.wrong_answers else word.upper()
            yield Capital(Data(prompt=prompt, word=word, answer=answer), self.config.task)
