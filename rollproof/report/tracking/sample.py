"""Which episodes become traces. It depends on the folder alone, and changes little as the folder grows."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import pyarrow.parquet as pq

from rollproof.report.tracking.client import digest

TROUBLE_SHARE = 0.8
"""The most that errors and truncations take while there are other episodes to compare them with."""


@dataclass(frozen=True)
class Entry:
    file: Path
    episode_id: str
    stage: str
    step: int
    error: str | None
    truncated: bool
    seconds: float
    """Tells an episode from one that replaces it under the same id."""


def entries_in(file: Path) -> list[Entry]:
    columns = [name for name in Entry.__dataclass_fields__ if name != "file"]
    with pq.ParquetFile(file) as table:
        return [Entry(file, **row) for row in table.read(columns).to_pylist()]


def sample(entries: Sequence[Entry], stores: Collection[str], evidence: Collection[str], limit: int) -> list[Entry]:
    """From the episodes in `stores`, and those in any store whose ids are `evidence`."""
    chosen = [entry for entry in entries if entry.episode_id in evidence][:limit]
    rest = [e for e in entries if e.episode_id not in evidence and e.file.parent.name in stores]
    errors = _spread(e for e in rest if e.error is not None)
    truncations = _spread(e for e in rest if e.error is None and e.truncated)
    healthy = _spread(e for e in rest if e.error is None and not e.truncated)
    trouble, first = _in_turn([errors, truncations]), math.ceil((limit - len(chosen)) * TROUBLE_SHARE)
    return [*chosen, *trouble[:first], *healthy, *trouble[first:]][:limit]


def _spread(entries: Iterable[Entry]) -> list[Entry]:
    """Stages take turns, and so do the steps within a stage."""
    stages: dict[str, dict[int, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in sorted(entries, key=lambda entry: digest(entry.episode_id)):
        stages[entry.stage][entry.step].append(entry)
    return _in_turn([_in_turn([steps[n] for n in sorted(steps, key=digest)]) for _, steps in sorted(stages.items())])


def _in_turn(queues: Sequence[Sequence[Entry]]) -> list[Entry]:
    return [entry for turn in zip_longest(*queues) for entry in turn if entry]
