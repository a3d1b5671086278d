"""A run's episodes a step at a time, and each step's metrics."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from pandera.errors import SchemaError

from rollproof.checks.gaps import engine_gaps
from rollproof.episode import Episode, TrainEpisode
from rollproof.errors import RunError
from rollproof.report.metrics import episode_metrics
from rollproof.report.viewer import records
from rollproof.report.viewer.records import Record
from rollproof.store.files import read_episodes
from rollproof.store.stored_run import StoredRun


def files_by_step(run: StoredRun) -> list[list[Path]]:
    """A file's name is its step, its stage and its number."""
    return [list(files) for _, files in itertools.groupby(run.files(), lambda file: file.stem.rpartition("-")[0])]


def read_step(files: Sequence[Path], visit: Callable[[Episode, Record], None]) -> Record:
    """Hand over each episode with its row, siblings together, and return the step's summary. One file is in memory."""
    summary: Record = {}
    gap_sum, gap_count = 0.0, 0

    def episodes() -> Iterator[Episode]:
        nonlocal gap_sum, gap_count
        for file in files:
            for episode in sorted(_read(file), key=lambda episode: episode.group):
                gaps = [gap.size for gap in engine_gaps([episode])] if isinstance(episode, TrainEpisode) else []
                gap_sum, gap_count = gap_sum + sum(gaps), gap_count + len(gaps)
                summary.update(stage=episode.stage, step=episode.step)
                visit(episode, records.row(episode, sum(gaps) / len(gaps) if gaps else None))
                yield episode

    metrics = episode_metrics(episodes())
    return summary | {"metrics": metrics | ({"logprob_gap": gap_sum / gap_count} if gap_count else {})}


def _read(file: Path) -> list[Episode]:
    try:
        return read_episodes(file)
    except (OSError, ValueError, SchemaError) as error:
        raise RunError(f"{file} cannot be read: {error}") from error
