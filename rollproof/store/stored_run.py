"""A run's folder, for reading. The run may be finished, stopped or still going."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from rollproof.episode import Episode
from rollproof.errors import ConfigError, suggest
from rollproof.report.metrics import episode_metrics
from rollproof.report.tracking.record import METRICS, read_metrics
from rollproof.store.files import format_version, from_row, read_table
from rollproof.store.schema import TRAIN_COLUMNS

_HEAVY = ("tools", "messages", "calls", "tokens")


@dataclass(frozen=True)
class StoredRun:
    folder: Path

    def __repr__(self) -> str:
        env, harness, model = (self.config[part]["name"] for part in ("env", "harness", "model"))
        verdict = self.summary["verdict"] if self.summary else "no verdict"
        episodes = ", ".join(f"{count} {stage}" for stage, count in self.stages().items()) or "none"
        return f"<Run {self.folder.name}: {env} under {harness}, {model}; {verdict}; episodes: {episodes}>"

    @cached_property
    def config(self) -> dict[str, Any]:
        """The resolved settings, and under `pins` what each part resolved to."""
        config: dict[str, Any] = yaml.safe_load((self.folder / "config.yaml").read_bytes())
        return config

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        """None until the run has a verdict."""
        file = self.folder / "summary.json"
        return json.loads(file.read_bytes()) if file.exists() else None

    def files(self, *stores: str) -> list[Path]:
        """Of these folders under `episodes/`, or of all."""
        return [file for store in stores or "*" for file in sorted(self.folder.glob(f"episodes/{store}/*.parquet"))]

    def episodes(self, *stores: str) -> Iterator[Episode]:
        """A file at a time, so a run of any size fits in memory."""
        for file in self.files(*stores):
            yield from map(from_row, read_table(file).to_pylist())

    def episode(self, episode_id: str) -> Episode:
        """One episode, with its messages and any tokens."""
        for file in self.files():
            if episode_id in _columns(file, ["episode_id"])["episode_id"].to_pylist():
                return from_row(read_table(file).filter(pc.field("episode_id") == episode_id).to_pylist()[0])
        raise ConfigError(f"{self.folder} has no episode {episode_id}. {suggest(episode_id, self.table().episode_id)}")

    def stages(self) -> dict[str, int]:
        """How many episodes each stage has."""
        return dict(Counter(self._read(["stage"], ())["stage"].to_pylist()))

    def table(self, *stores: str) -> pd.DataFrame:
        """A row for each episode, without messages or tokens. Its numbers are under `metrics/…` and `counts/…`."""
        table = self._read([name for name in TRAIN_COLUMNS.names if name not in _HEAVY], stores)
        numbers = [
            pd.DataFrame(table[name].to_pylist(maps_as_pydicts="strict")).add_prefix(f"{name}/")
            for name in ("metrics", "counts")
        ]
        return pd.concat([table.drop_columns(["metrics", "counts"]).to_pandas(), *numbers], axis="columns")

    def calls(self, *stores: str) -> pd.DataFrame:
        """A row for each model call: `episode_id`, `stage`, and the fields of `episode.Call`."""
        table = self._read(["episode_id", "stage", "calls"], stores).combine_chunks()
        episodes = table.select(["episode_id", "stage"]).take(pc.list_parent_indices(table["calls"]))
        calls = pa.Table.from_struct_array(pc.list_flatten(table["calls"]))
        return pd.DataFrame(episodes.to_pandas()).join(calls.to_pandas())

    @property
    def evidence_ids(self) -> set[str]:
        """The episodes that the checks point to."""
        return {check["place"]["episode_id"] for check in (self.summary or {}).get("checks", []) if check.get("place")}

    def history(self) -> pd.DataFrame:
        """A column for each metric and a row for each step. An older run's are worked out from its episodes."""
        if (self.folder / METRICS).exists():
            points = [(point.step, point.name, point.value) for point in read_metrics(self.folder)]
        else:
            batches = groupby(self.episodes("train", "eval"), lambda episode: (episode.stage, episode.step))
            points = [
                (step, f"{stage}/{name}", value)
                for (stage, step), batch in batches
                for name, value in episode_metrics(list(batch)).items()
            ]
        values = pd.DataFrame(points, columns=["step", "name", "value"])
        return values.drop_duplicates(["step", "name"], keep="last").pivot(index="step", columns="name", values="value")

    def _read(self, columns: list[str], stores: tuple[str, ...]) -> Any:
        empty = TRAIN_COLUMNS.empty_table().select(columns)  # supplies what eval files and older formats lack
        tables = [_columns(file, columns) for file in self.files(*stores)]
        return pa.concat_tables([empty, *tables], promote_options="permissive")


def _columns(file: Path, columns: list[str]) -> Any:
    with pq.ParquetFile(file) as parquet:
        format_version(file, parquet.schema_arrow)
        return parquet.read(columns)
