"""Keeps a run's traces equal to its sample.

MLflow's tracing API draws random ids and exports through a queue that drops its overflow. This makes the two calls that
its exporter makes, with many traces' spans to a request.
"""

from collections.abc import Callable, Mapping
from itertools import groupby
from pathlib import Path

from mlflow.entities import TraceInfo
from mlflow.store.tracking.rest_store import RestStore
from mlflow.tracing.client import TracingClient

from rollproof.report.tracking.client import digest
from rollproof.report.tracking.record import Copy, Record
from rollproof.report.tracking.sample import Entry, entries_in, sample
from rollproof.report.tracking.trace import SOURCE, trace_of
from rollproof.store.files import from_row, read_table
from rollproof.store.stored_run import StoredRun

_REQUEST_SPANS, _REQUEST_CHARS = 250, 500_000
_DEFAULT_TRACES = 200


class Traces:
    def __init__(self, tracking_uri: str, copy: Copy) -> None:
        self._client, self._copy = TracingClient(tracking_uri), copy
        self._entries: dict[tuple[Path, str], list[Entry]] = {}
        self.sent = {info.trace_id for info in self._search() if "mlflow.trace.spansLocation" in info.tags}
        """A trace is whole once its spans are in, and the store then gives it that tag."""

    def update(
        self, run: StoredRun, record: Record, files: Mapping[Path, str], interrupted: Callable[[], bool]
    ) -> None:
        """`files` has the version of each Parquet file."""
        self._entries = {key: self._entries.get(key) or entries_in(key[0]) for key in files.items()}
        chosen = sample(
            [entry for entries in self._entries.values() for entry in entries],
            ["audit"] if record.tags["flow"] == "audit" else ["train", "eval"],
            run.evidence_ids,
            run.config["run"].get("traces", _DEFAULT_TRACES),
        )
        wanted = {f"tr-{digest(self._copy.run_id, e.episode_id, e.seconds, e.error)}": e for e in chosen}
        missing = sorted(wanted.keys() - self.sent, key=lambda trace_id: wanted[trace_id].file)
        for file, trace_ids in groupby(missing, lambda trace_id: wanted[trace_id].file):
            if interrupted():
                return
            self._send(file, {wanted[t].episode_id: t for t in trace_ids}, run.config["model"]["name"], record.started)
        if self.sent - wanted.keys():
            self._remove_all_but(set(wanted))

    def _send(self, file: Path, trace_ids: Mapping[str, str], model: str, run_started: float) -> None:
        table = read_table(file)
        rows = table.filter([name in trace_ids for name in table["episode_id"].to_pylist()]).to_pylist()
        spans, chars = [], 0
        for row in rows:
            episode = from_row(row)
            info, more = trace_of(episode, trace_ids[episode.episode_id], self._copy, model, run_started)
            self._client.start_trace(info)
            spans += more
            chars += sum(len(node.message.content) for node in episode.messages)
            if row is rows[-1] or len(spans) > _REQUEST_SPANS or chars > _REQUEST_CHARS:
                try:
                    self._client.log_spans(self._copy.experiment_id, spans)
                except NotImplementedError:
                    RestStore._get_server_version.cache_clear()  # it remembers for good that a server did not answer
                    raise
                self.sent |= {span.trace_id for span in spans}
                spans, chars = [], 0

    def _remove_all_but(self, wanted: set[str]) -> None:
        """A trace that someone has assessed is theirs to keep."""
        unwanted = [
            info.trace_id
            for info in self._search()
            if info.trace_id not in wanted
            and "episode_id" in info.tags
            and all(assessment.source.source_id == SOURCE for assessment in info.assessments)
        ]
        for start in range(0, len(unwanted), 100):
            self._client.delete_traces(self._copy.experiment_id, trace_ids=unwanted[start : start + 100])
        self.sent &= wanted

    def _search(self) -> list[TraceInfo]:
        found: list[TraceInfo] = []
        token = None
        while True:
            page = self._client.search_traces(
                locations=[self._copy.experiment_id],
                run_id=self._copy.run_id,
                include_spans=False,
                max_results=500,
                page_token=token,
            )
            found += [trace.info for trace in page]
            if not (token := page.token):
                return found
