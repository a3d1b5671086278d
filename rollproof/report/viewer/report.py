"""`report.html`: the page with as many episodes inside it as MLflow will preview."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rollproof.episode import Episode, TrainEpisode
from rollproof.report.viewer import page, records
from rollproof.report.viewer.records import Record
from rollproof.report.viewer.steps import files_by_step, read_step
from rollproof.report.viewer.vocabulary import Vocabulary
from rollproof.store.files import write_atomically
from rollproof.store.stored_run import StoredRun

MAX_BYTES = 49 * 2**20  # MLflow previews up to 50 MiB
_CHUNK_EPISODES, _CHUNK_BYTES = 64, 500_000  # opening an episode unpacks its whole chunk
_EVIDENCE = 0


def write_report(run: StoredRun, max_bytes: int = MAX_BYTES) -> Path:
    """From the folder alone, whether or not the run has a verdict."""
    with tempfile.TemporaryFile(dir=run.folder) as file:  # /tmp may be memory
        spool = _Spool(run, file, max_bytes)
        steps = [spool.add_step(files) for files in files_by_step(run)]
        room = max_bytes - len(page.render(run, steps, [], sum(chunk.episodes for chunk in spool.chunks)))
        kept = []
        for chunk in sorted(spool.chunks, key=lambda chunk: chunk.rank):
            if chunk.rank == _EVIDENCE or chunk.size <= room:
                kept.append(chunk)
                room -= chunk.size
        html = page.render(run, steps, map(spool.read, kept), sum(chunk.episodes for chunk in kept))
    write_atomically(path := run.folder / "report.html", html)
    return path


@dataclass(frozen=True)
class _Chunk:
    rank: int
    """Evidence is first. Then comes each step's first chunk, and so on, so that a sample covers the whole run."""
    start: int
    size: int
    episodes: int


class _Spool:
    """Packs episodes into chunks on disk, since which of them fit is known only at the end."""

    def __init__(self, run: StoredRun, file: IO[bytes], max_bytes: int) -> None:
        self.chunks: list[_Chunk] = []
        self._run, self._file, self._max_bytes, self._vocabulary = run, file, max_bytes, Vocabulary(run)
        self._evidence = run.evidence_ids
        self._sizes = Counter[int]()  # by rank

    def add_step(self, files: list[Path]) -> Record:
        pending: list[tuple[Episode, Record]] = []
        rank, weight = _EVIDENCE + 1, 0

        def visit(episode: Episode, row: Record) -> None:
            nonlocal rank, weight
            if episode.episode_id in self._evidence:
                self._write(_EVIDENCE, [(episode, row)])
                return
            pending.append((episode, row))
            weight += _rough_bytes(episode)
            if len(pending) == _CHUNK_EPISODES or weight > _CHUNK_BYTES:
                self._write(rank, pending)
                pending.clear()
                rank, weight = rank + 1, 0

        summary = read_step(files, visit)
        if pending:
            self._write(rank, pending)
        return summary

    def read(self, chunk: _Chunk) -> str:
        self._file.seek(chunk.start)
        return self._file.read(chunk.size).decode()

    def _write(self, rank: int, entries: list[tuple[Episode, Record]]) -> None:
        ahead = sum(size for other, size in self._sizes.items() if other <= rank)
        if rank != _EVIDENCE and ahead > self._max_bytes:
            return
        episodes = [episode for episode, _ in entries]
        texts = [records.text(episode, self._run) for episode in episodes]
        html = page.chunk([row for _, row in entries], texts, records.tokens(episodes, self._vocabulary))
        self.chunks.append(_Chunk(rank, self._file.tell(), self._file.write(html.encode()), len(entries)))
        self._sizes[rank] += self.chunks[-1].size


def _rough_bytes(episode: Episode) -> int:
    characters = sum(len(node.message.content) for node in episode.messages)
    return characters * (4 if isinstance(episode, TrainEpisode) else 2)
