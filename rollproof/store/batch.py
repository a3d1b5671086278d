"""One stage's episodes, written as they finish."""

import asyncio
import itertools
from collections.abc import Awaitable
from pathlib import Path

from rollproof.episode import Episode
from rollproof.store.files import write_episodes

FILE_EPISODES, FILE_CHARS = 512, 2_000_000
"""The last file is written again with each save, so neither many episodes nor long ones may make it large."""
FLUSH_SECONDS = 2
_STORES = {"eval_before": "eval", "sync_probe": "probe"}


class Batch[Mode: Episode]:
    def __init__(self, run_folder: Path, stage: str, step: int) -> None:
        self.stage, self.step = stage, step
        self.episodes: list[Mode] = []
        self._folder = run_folder / "episodes" / _STORES.get(stage, stage)
        self._saved = self._first_file = 0
        self._starts = [0]  # each file's first episode

    @property
    def files(self) -> list[Path]:
        numbers = range(self._first_file, self._first_file + len(self._spans()))
        return [self._folder / f"{self.step:05}-{self.stage}-{number:04}.parquet" for number in numbers]

    def save(self, *, changed: bool = False) -> None:
        """Write the episodes that are new, or all of them again if they have `changed`."""
        saved = 0 if changed else self._saved
        if saved < len(self.episodes):
            for file, (start, stop) in zip(self.files, self._spans(), strict=True):
                if stop > saved:
                    write_episodes(file, self.episodes[start:stop])
        self._saved = len(self.episodes)

    async def fill(self, work: Awaitable[None]) -> None:
        """Save while `work` adds episodes, and however it ends. Even SIGKILL loses only the last moments."""
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=FLUSH_SECONDS))[0]:
                self.save()
            task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])
            self.save()

    def _spans(self) -> list[tuple[int, int]]:
        """Each file's episodes. They depend on the episodes' order alone, so a resumed run finds the same ones."""
        chars = 0
        for index in range(self._starts[-1], len(self.episodes)):
            chars += sum(len(node.message.content) for node in self.episodes[index].messages)
            if chars >= FILE_CHARS or index + 1 - self._starts[-1] == FILE_EPISODES:
                self._starts.append(index + 1)
                chars = 0
        return [
            (start, stop) for start, stop in itertools.pairwise([*self._starts, len(self.episodes)]) if start < stop
        ]


class Stream[Mode: Episode](Batch[Mode]):
    """A batch of any size: it goes on after the files that are there, and forgets each file that is full."""

    def __init__(self, run_folder: Path, stage: str, step: int) -> None:
        super().__init__(run_folder, stage, step)
        earlier = self._folder.glob(f"{step:05}-{stage}-*.parquet")
        self._first_file = max((int(file.stem.rpartition("-")[2]) + 1 for file in earlier), default=0)

    def save(self, *, changed: bool = False) -> None:
        super().save(changed=changed)
        del self.episodes[: self._starts[-1]]
        self._first_file += len(self._starts) - 1
        self._saved, self._starts = len(self.episodes), [0]
