"""A package's tasks, with ids that follow from content, and their split."""

from collections.abc import Sequence
from typing import Any

from envkit import OptionsError, Split, Task
from envkit.holdout import Holdout
from envkit.tasks import digest
from verifiers_bridge.source import Row, Source

FEW_PROMPTS = 20


class Catalogue:
    def __init__(self, source: Source, eval_source: Source | None, eval_share: float) -> None:
        self._sources = {"train": source, "eval": eval_source or source}
        self._natives: dict[str, Any] = {}
        train = self._list("train", source.rows())
        held_out = self._list("eval", self._sources["eval"].eval_rows() or (eval_source.rows() if eval_source else []))
        # An overlap in part is the audit's to report. One list given twice, or alone, is no split at all.
        self.by_hash = not (train and held_out) or _contents(train) == _contents(held_out)
        self._holdouts = {
            "train": Holdout(train or held_out, eval_share if self.by_hash else 0),
            "eval": Holdout(held_out or train, eval_share if self.by_hash else 1),
        }
        self.sha256, self.first = digest(sorted(self._natives)), (train or held_out)[0]

    def draw(self, split: Split, count: int, seed: int) -> list[Task]:
        try:
            return self._holdouts[split].draw(split, count, seed)
        except OptionsError:  # its advice is for a file of one's own
            raise OptionsError(
                f"None of the package's {len(self._natives)} tasks falls in the {split} split, by their hash. Change "
                "env.args.eval_share (1 audits or evaluates them all), or give eval env.args.eval_options."
            ) from None

    def find(self, task: Task) -> tuple[Source, Any]:
        source = self._sources[task.data["source"]]
        return source, self._natives[task.id] if task.id in self._natives else source.revive(task.data["fields"])

    def _list(self, split: Split, rows: Sequence[Row]) -> list[Task]:
        position = self._sources[split].position
        contents = [{key: value for key, value in row.fields.items() if key != position} for row in rows]
        if len(set(map(digest, contents))) == 1 < len(rows):  # then the place is all that tells them apart
            contents = [row.fields for row in rows]
        # A game shows every task the same few words, or none, so there the prompt does not say which task it is.
        prompts = {row.prompt for row in rows}
        prompts_vary = "" not in prompts and len(prompts) > min(len(rows) / 2, FEW_PROMPTS)
        tasks = []
        for row, fields in zip(rows, contents, strict=True):
            name = {"name": fields["name"]} if isinstance(fields.get("name"), str) else {}
            question = row.prompt if prompts_vary else digest(fields)
            tasks.append(task := Task(name | {"question": question, "source": split, "fields": fields}))
            self._natives.setdefault(task.id, row.native)
        return tasks


def _contents(tasks: Sequence[Task]) -> set[str]:
    return {digest(task.data["fields"]) for task in tasks}
