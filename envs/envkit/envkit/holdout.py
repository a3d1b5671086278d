"""Train and eval tasks from one list. Neither the order of the list nor its repeats change them."""

import random
import unicodedata
from collections.abc import Iterable

from envkit.errors import OptionsError
from envkit.tasks import Split, Task, digest, split_of

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "eval": "eval",
    "test": "eval",
    "validation": "eval",
    "val": "eval",
    "dev": "eval",
}


class Holdout:
    def __init__(self, tasks: Iterable[Task], eval_share: float) -> None:
        by_id = dict(sorted({task.id: task for task in tasks}.items()))
        if not by_id:
            raise OptionsError("The environment lists no tasks. Check that its file has rows.")
        self.sha256 = digest(list(by_id))
        questions = [(_question(task), task) for task in by_id.values()]
        marks = _marks(questions)
        # Whoever marks some tasks for eval has chosen the eval set.
        self._share = 0 if "eval" in marks.values() else eval_share
        self._questions = len({question for question, _ in questions})
        self._splits: dict[Split, list[Task]] = {"train": [], "eval": []}
        for question, task in questions:
            self._splits[marks.get(question) or split_of(question, self._share)].append(task)

    def draw(self, split: Split, count: int, seed: int) -> list[Task]:
        if not (tasks := list(self._splits[split])):
            rule = f" Unless they are marked, {self._share:.0%} go to eval, by their hash." if self._share else ""
            raise OptionsError(
                f"None of the {self._questions} distinct questions falls in the {split} split.{rule} "
                "Add tasks (a few dozen are enough), or add a `split` column that marks some train and some eval."
            )
        random.Random(f"{split} {seed}").shuffle(tasks)
        return tasks[:count]


def _question(task: Task) -> str:
    """What the splits must not share, apart from case and spacing."""
    content = task.data.get("question") or task.data.get("prompt")
    if isinstance(content, str):
        return " ".join(unicodedata.normalize("NFC", content).casefold().split())
    return digest(content or {key: value for key, value in task.data.items() if key != "split"})


def _marks(questions: Iterable[tuple[str, Task]]) -> dict[str, Split]:
    marks: dict[str, Split] = {}
    for question, task in questions:
        mark = task.data.get("split")
        if mark is None or not (name := str(mark).strip().lower()):
            continue
        if name not in SPLIT_NAMES:
            raise OptionsError(f"The split of {task.data!r:.200} must be empty or one of {', '.join(SPLIT_NAMES)}.")
        if marks.setdefault(question, SPLIT_NAMES[name]) != SPLIT_NAMES[name]:
            raise OptionsError(f"The question of {task.data!r:.200} is marked for both train and eval. Choose one.")
    return marks
