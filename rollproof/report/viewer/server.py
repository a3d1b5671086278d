"""The same page for a run of any size: it lists every episode, and reads each when it is opened."""

import contextlib
import functools
import json
import threading
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollproof.errors import ConfigError, RunError
from rollproof.report.viewer import page, records
from rollproof.report.viewer.records import Record
from rollproof.report.viewer.steps import files_by_step, read_step
from rollproof.report.viewer.vocabulary import Vocabulary
from rollproof.store.files import from_row, read_table
from rollproof.store.stored_run import StoredRun

Stamp = tuple[tuple[Path, int], ...]
"""A step's files, with the times at which they were written."""


@dataclass(frozen=True)
class _Listing:
    summary: Record
    rows: str
    ids: frozenset[str]


class Site:
    def __init__(self, run: StoredRun) -> None:
        self._run, self._vocabulary = run, Vocabulary(run)
        self._listings: dict[Stamp, _Listing] = {}
        self._lock = threading.Lock()  # siblings are asked for at once, and share a file

    def page(self) -> bytes:
        """The run as it is now. Only steps that have changed are read again."""
        with self._lock:
            run = self._run = StoredRun(self._run.folder)
            stamps = [tuple((file, file.stat().st_mtime_ns) for file in files) for files in files_by_step(run)]
            self._listings = {stamp: self._listings.get(stamp) or _list(stamp) for stamp in stamps}
            listings = self._listings.values()
            return page.render(run, [each.summary for each in listings], (each.rows for each in listings), None)

    def episode(self, episode_id: str) -> bytes | None:
        with self._lock:
            stamp = next((stamp for stamp, listing in self._listings.items() if episode_id in listing.ids), ())
            for file, written in stamp:
                if episode_id in pq.read_table(file, columns=["episode_id"])["episode_id"].to_pylist():
                    table = _table(file, written)
                    episode = from_row(table.filter(pc.field("episode_id") == episode_id).to_pylist()[0])
                    return page.encode([records.text(episode, self._run), records.tokens([episode], self._vocabulary)])
        return None

    def search(self, text: str) -> bytes:
        """The ids of the episodes with this text in their id, task id, error or any message."""
        found: set[str] = set()
        for file in self._run.files():
            table = pq.read_table(file, columns=["episode_id", "task_id", "error", "messages"])
            ids, messages = table["episode_id"], table["messages"]
            columns = [(ids, table[name]) for name in ("episode_id", "task_id", "error")]
            contents = pc.struct_field(pc.list_flatten(messages), "content")
            for owners, values in [*columns, (ids.take(pc.list_parent_indices(messages)), contents)]:
                found.update(owners.filter(pc.match_substring(values, text, ignore_case=True)).to_pylist())
        return json.dumps(sorted(found)).encode()


def _list(stamp: Stamp) -> _Listing:
    rows: list[Record] = []
    summary = read_step([file for file, _ in stamp], lambda _, row: rows.append(row))
    return _Listing(summary, page.chunk(rows), frozenset(row["id"] for row in rows))


@functools.lru_cache(maxsize=1)
def _table(file: Path, _written: int) -> Any:
    return read_table(file)


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, site: Site, *arguments: Any) -> None:
        self._site = site
        super().__init__(*arguments)

    def do_GET(self) -> None:
        # A page from elsewhere could point its own name at this address. Any port will do, for an SSH tunnel's sake.
        if self.headers.get("Host", "").partition(":")[0].lower() not in ("127.0.0.1", "localhost"):
            return self._send(HTTPStatus.FORBIDDEN, b"Open the viewer as 127.0.0.1 or localhost.")
        url = urlsplit(self.path)
        try:
            match url.path, dict(parse_qsl(url.query)):
                case (("/" | "/report.html"), _):
                    return self._send(HTTPStatus.OK, self._site.page(), "text/html")
                case "/episode", {"id": episode_id} if episode := self._site.episode(episode_id):
                    return self._send(HTTPStatus.OK, episode, "application/json")
                case "/search", {"text": text}:
                    return self._send(HTTPStatus.OK, self._site.search(text), "application/json")
        except (OSError, ValueError, RunError) as error:
            return self._send(HTTPStatus.INTERNAL_SERVER_ERROR, f"The run cannot be read: {error}".encode())
        return self._send(HTTPStatus.NOT_FOUND, b"There is no such page or episode.")

    def log_message(self, *_: Any) -> None:
        """Requests are of no interest in a terminal."""

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        with contextlib.suppress(ConnectionError):  # the reader has moved on
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(body)


def open_server(run: StoredRun, port: int = 0) -> ThreadingHTTPServer:
    """Bound to loopback and ready for `serve_forever`. Port 0 takes a free one."""
    site = Site(run)
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), functools.partial(_Handler, site))
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Port {port} cannot be used: {error}. Name another with --port.") from None
    try:
        site.page()  # a run that cannot be read says so now
    except BaseException:
        server.server_close()
        raise
    return server
