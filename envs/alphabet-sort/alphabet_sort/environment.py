"""The options, and the tasks that they select."""

import random
from itertools import islice

from pydantic import PositiveInt

from alphabet_sort.conversation import Conversation
from alphabet_sort.names import FIRST_NAMES, LAST_NAMES
from envkit import Environment, Options, OptionsError, Split, Task, split_of

PATIENCE = 1000
"""After this many draws without a new task, the options are taken to have none left."""


class AlphabetSortOptions(Options):
    min_turns: PositiveInt = 1
    max_turns: PositiveInt = 3
    """User messages in an episode."""
    min_names: PositiveInt = 1
    max_names: PositiveInt = 5
    """Names in each message."""


class AlphabetSort(Environment[AlphabetSortOptions]):
    def __init__(self, options: AlphabetSortOptions) -> None:
        super().__init__(options)
        for key, low, high in (
            ("turns", options.min_turns, options.max_turns),
            ("names", options.min_names, options.max_names),
        ):
            if low > high:
                raise OptionsError(
                    f"env.args.min_{key}={low} is above env.args.max_{key}={high}. Lower the first or raise the second."
                )
        needed, available = options.max_turns * options.max_names, min(len(FIRST_NAMES), len(LAST_NAMES))
        if needed > available:
            raise OptionsError(
                f"env.args.max_turns times env.args.max_names is {needed}, but there are {available} names. Lower one."
            )

    def tasks(self, split: Split, count: int, seed: int) -> list[Task]:
        rng = random.Random(f"{split} {seed}")
        tasks: dict[str, Task] = {}
        misses = 0
        while len(tasks) < count and misses < PATIENCE:
            turns = self._draw_turns(rng)
            task = Task({"by": rng.choice(["first", "last"]), "turns": turns})
            misses += 1
            # The same names in another order are not a held-out task.
            if split_of(sorted(name for turn in turns for name in turn)) == split and task.id not in tasks:
                tasks[task.id] = task
                misses = 0
        return list(tasks.values())

    def start(self, task: Task) -> Conversation:
        return Conversation(**task.data)

    def _draw_turns(self, rng: random.Random) -> list[list[str]]:
        """No first or last name comes twice in an episode, so there are no ties to break."""
        options = self.options
        turns = rng.randint(options.min_turns, options.max_turns)
        sizes = [rng.randint(options.min_names, options.max_names) for _ in range(turns)]
        names = map(" ".join, zip(rng.sample(FIRST_NAMES, sum(sizes)), rng.sample(LAST_NAMES, sum(sizes)), strict=True))
        return [list(islice(names, size)) for size in sizes]
