"""One stage's episodes, written as they finish."""

import asyncio
from collections.abc import Awaitable
from pathlib import Path
from typing import Generic, TypeVar

from rollproof.episode import Episode
from rollproof.store.files import write_episodes

Mode = TypeVar("Mode", bound=Episode, covariant=True)

FILE_EPISODES = 512
FLUSH_SECONDS = 2
_STORES = {"eval_before": "eval", "sync_probe": "probe"}


class Batch(Generic[Mode]):
    def __init__(self, run_folder: Path, stage: str, step: int) -> None:
        self.stage, self.step = stage, step
        self.episodes: list[Mode] = []
        self._folder = run_folder / "episodes" / _STORES.get(stage, stage)
        self._saved = 0

    @property
    def files(self) -> list[Path]:
        starts = range(0, len(self.episodes), FILE_EPISODES)
        return [self._folder / f"{self.step:05}-{self.stage}-{start // FILE_EPISODES:04}.parquet" for start in starts]

    def save(self, *, changed: bool = False) -> None:
        """Write the episodes that are new, or all of them again if they have `changed`."""
        saved = 0 if changed else self._saved
        if saved < len(self.episodes):
            for number, file in list(enumerate(self.files))[saved // FILE_EPISODES :]:
                write_episodes(file, self.episodes[number * FILE_EPISODES : (number + 1) * FILE_EPISODES])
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
