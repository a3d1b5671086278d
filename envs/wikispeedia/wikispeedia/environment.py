"""The options, and the tasks that they select."""

import difflib
import random
from itertools import cycle, islice
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from envkit import Environment, Options, OptionsError, Split, Task, split_of
from wikispeedia.data import MINI, load
from wikispeedia.game import Game
from wikispeedia.graph import find_title, title_of


class WikispeediaOptions(Options):
    graph: Literal["snap", "mini"] = "snap"
    """The real data, or a small practice graph that needs no download."""
    data_dir: Path | None = None
    """Read the real data from this folder, as archives or unpacked, instead of downloading it."""
    min_distance: PositiveInt = 3
    max_distance: PositiveInt = 6
    """Tasks are spread evenly over these shortest-path lengths."""
    pairs: list[tuple[str, str]] | None = None
    """Fixed (source, target) pairs instead of sampled ones. The distance band does not apply to them."""
    page: Literal["links", "text"] = "links"
    """Whether a page also shows the article."""


class Wikispeedia(Environment[WikispeediaOptions]):
    def __init__(self, options: WikispeediaOptions) -> None:
        super().__init__(options)
        if options.min_distance > options.max_distance:
            raise OptionsError(
                f"env.args.min_distance={options.min_distance} is above env.args.max_distance={options.max_distance}. "
                "Lower the first or raise the second."
            )
        if options.graph == "mini" and options.data_dir:
            raise OptionsError("env.args.data_dir is for the real data: set env.args.graph=snap as well.")
        if options.graph == "mini" and options.page == "text":
            raise OptionsError("env.args.page=text needs env.args.graph=snap: the mini graph has no article texts.")
        folder = MINI if options.graph == "mini" else options.data_dir
        self.data = load(folder.expanduser() if folder else None, with_texts=options.page == "text")
        self._fixed = {task.id: task for task in (self._fixed_task(*pair) for pair in options.pairs or ())}

    def tasks(self, split: Split, count: int, seed: int) -> list[Task]:
        return self._sample(split, count, seed) if self.options.pairs is None else self._choose(split, count, seed)

    def start(self, task: Task) -> Game:
        return Game(self.data, **task.data)

    def provenance(self) -> dict[str, str]:
        return {"graph": self.options.graph, "data_sha256": self.data.sha256}

    def _sample(self, split: Split, count: int, seed: int) -> list[Task]:
        """Distances take turns, and the list ends when one runs out, so every slice of it is balanced."""
        graph, options = self.data.graph, self.options
        targets = [title for title in graph.titles if split_of(title) == split]
        draws = []
        for distance in range(options.min_distance, options.max_distance + 1):
            if count and not graph.count_pairs(distance, targets):
                raise OptionsError(
                    f"This graph has no {split} task at distance {distance}. "
                    "Lower env.args.max_distance, and env.args.min_distance if need be."
                )
            draws.append((distance, graph.draw_pairs(distance, targets, random.Random(f"{split} {seed} {distance}"))))
        tasks = []
        for distance, pairs in islice(cycle(draws), count):
            if (pair := next(pairs, None)) is None:
                break
            tasks.append(_task(*pair, distance))
        return tasks

    def _choose(self, split: Split, count: int, seed: int) -> list[Task]:
        """Fixed pairs split by target too. A short list seldom has an eval-only target, so it gives up its last."""
        targets = sorted({task.data["target"] for task in self._fixed.values()})
        held_out = [target for target in targets if split_of(target) == "eval"] or targets[1:][-1:]
        tasks = [
            task for _, task in sorted(self._fixed.items()) if (task.data["target"] in held_out) == (split == "eval")
        ]
        if count and not tasks:
            example = next((title for title in self.data.graph.titles if split_of(title) == split), None)
            raise OptionsError(
                f"env.args.pairs leaves no {split} task, because train and eval never share a target. "
                f"Add a pair with another target, such as {example!r}."
            )
        random.Random(seed).shuffle(tasks)
        return tasks[:count]

    def _fixed_task(self, source: str, target: str) -> Task:
        source, target = self._article(source), self._article(target)
        distance = self.data.graph.distance(source, target)
        if not distance:
            problem = "starts on its target" if distance == 0 else "has no path"
            raise OptionsError(f"env.args.pairs: [{source}, {target}] {problem}. Remove that pair.")
        return _task(source, target, distance)

    def _article(self, typed: str) -> str:
        if title := find_title(typed, self.data.graph.links):
            return title
        nearest = difflib.get_close_matches(title_of(typed), self.data.graph.titles, cutoff=0)
        raise OptionsError(
            f"env.args.pairs: the {self.options.graph} graph has no article {typed!r}. Nearest: {' | '.join(nearest)}"
        )


def _task(source: str, target: str, distance: int) -> Task:
    return Task({"source": source, "target": target, "distance": distance})
