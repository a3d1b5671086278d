"""Reads a user's file of tasks, as people and spreadsheets save it."""

import csv
import itertools
import json
import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from envkit.errors import OptionsError

FILE_BYTES = 2**30
LINE_CHARS = 2**24
HEADER_LINES = 100
csv.field_size_limit(LINE_CHARS)  # a cell may hold a whole document


class Row(dict[str, Any]):
    """The columns that were asked for, under the names they were asked by. A missing cell is None."""

    def __init__(self, cells: dict[str, Any], place: str) -> None:
        super().__init__({name: _composed(cell) if isinstance(cell, str) else cell for name, cell in cells.items()})
        self.place = place
        """The file and the line, for messages."""

    def text(self, column: str) -> str:
        """A cell that must be filled. A JSON number or truth value counts as its text."""
        value = self[column]
        if _blank(value):
            raise OptionsError(f"{self.place}: {column!r} is empty. Fill it in, or remove the row.")
        if not isinstance(value, str | int | float):
            raise OptionsError(f"{self.place}: {column!r} holds {value!r:.60}, which is not text.")
        return value.strip() if isinstance(value, str) else json.dumps(value)


@dataclass(frozen=True)
class _Columns:
    required: Sequence[str]
    optional: Sequence[str]
    advice: str

    def missing(self, names: Collection[str]) -> list[str]:
        return [column for column in self.required if not _matches(names, column)]

    def among(self, names: Collection[str], where: str) -> dict[str, str | None]:
        """What the file calls each column."""
        if missing := self.missing(names):
            raise OptionsError(f"{where} has no column {missing[0]!r}. {self.advice} {list(names)!s:.500}.")
        found = {column: _matches(names, column) for column in (*self.required, *self.optional)}
        if twice := [column for column, matches in found.items() if len(matches) > 1]:
            raise OptionsError(f"{where} has more than one column {twice[0]!r}. Rename all but one.")
        return {column: next(iter(matches), None) for column, matches in found.items()}


def read_rows(
    path: str | Path,
    columns: Sequence[str],
    optional: Sequence[str] = (),
    *,
    advice: str = "Rename one of",
    max_bytes: int | None = FILE_BYTES,
) -> Iterator[Row]:
    """The rows that are not blank. Columns match in any case. `advice` leads the file's own, if one is missing.

    A caller that stops after so many rows can do without `max_bytes`.
    """
    path = Path(os.path.expanduser(path))  # noqa: PTH111  (Path.expanduser raises for ~nobody)
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise OptionsError(f"{path} must end in one of {', '.join(READERS)}.")
    try:
        if max_bytes and path.stat().st_size > max_bytes:
            raise OptionsError(f"{path} is over the limit of {max_bytes / 2**20:g} MiB. Name a part of it.")
        yield from (
            row for row in reader(path, _Columns(columns, optional, advice)) if not all(map(_blank, row.values()))
        )
    except UnicodeError as error:
        raise OptionsError(f"{path} is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        raise OptionsError(f"Cannot read {path.absolute()}: {error.strerror or error}.") from error


def _bounded(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(LINE_CHARS + 1), ""), start=1):
        if len(line) > LINE_CHARS:
            raise OptionsError(f"{file.name}, line {number} is over the limit of {LINE_CHARS:,} characters.")
        yield line


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    with path.open(encoding="utf-8-sig") as file:
        lines = enumerate(_bounded(file), start=1)
        yield from ((f"{path}, line {number}", line) for number, line in lines if line.strip())


def _plain_lines(path: Path, columns: _Columns) -> Iterator[Row]:
    return (_record(line.rstrip("\n"), columns, place) for place, line in _lines(path))


def _json_lines(path: Path, columns: _Columns) -> Iterator[Row]:
    for place, line in _lines(path):
        try:
            value = json.loads(line)
        except json.JSONDecodeError as error:
            raise OptionsError(f"{place}: {error.msg}. Put one JSON object a line.") from error
        yield _record(value, columns, place)


def _record(value: Any, columns: _Columns, place: str) -> Row:
    if not isinstance(value, dict):
        if len(columns.required) != 1:
            raise OptionsError(f"{place} is not a JSON object with the keys {', '.join(columns.required)}.")
        value = {columns.required[0]: value}
    return Row({column: value.get(name) for column, name in columns.among(value, place).items()}, place)


def _table(path: Path, columns: _Columns) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = _bounded(file)
        start, delimiter, header = _find_header(lines, "\t" if path.suffix.lower() == ".tsv" else ",;\t|", columns)
        names = columns.among(header, str(path))
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for row in rows:
                if any(cell.strip() for cell in row[len(header) :]):
                    raise csv.Error(f"{len(row)} cells under a header of {len(header)}")
                if row != header:
                    cells: dict[str | None, str] = dict(zip(header, row, strict=False))
                    place = f"{path}, line {start + rows.line_num}"
                    yield Row({column: cells.get(name) for column, name in names.items()}, place)
        except csv.Error as error:
            raise OptionsError(
                f"{path}, line {start + rows.line_num}: {error}. "
                f"Put a text that holds {delimiter!r} or quotes in double quotes, and double the quotes inside it."
            ) from error


def _find_header(lines: Iterable[str], delimiters: str, columns: _Columns) -> tuple[int, str, list[str]]:
    """Spreadsheets put titles above the header and vary the delimiter. The columns' names settle both."""
    nearest: list[str] = []
    for number, line in enumerate(itertools.islice(lines, HEADER_LINES), start=1):
        for delimiter in delimiters:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if not columns.missing(header):
                return number, delimiter, header
            if not nearest or len(columns.missing(header)) < len(columns.missing(nearest)):
                nearest = header
    return 0, "", nearest


def _parquet(path: Path, columns: _Columns) -> Iterator[Row]:
    try:
        from pyarrow import ArrowInvalid, parquet
    except ModuleNotFoundError:
        raise OptionsError(f"To read {path}, add pyarrow to the environment's dependencies.") from None
    try:
        with parquet.ParquetFile(path) as file:
            names = columns.among(file.schema_arrow.names, str(path))
            batches = file.iter_batches(1024, columns=list(filter(None, names.values())))
            for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), start=1):
                yield Row({column: cells.get(name) for column, name in names.items()}, f"{path}, row {number}")
    except ArrowInvalid as error:
        raise OptionsError(f"{path}: cannot read it as Parquet: {error}") from error


def _matches(names: Iterable[str], column: str) -> list[str]:
    alike = [name for name in names if _composed(name).strip().casefold() == _composed(column).casefold()]
    return [name for name in alike if name == column] or alike


def _composed(text: str) -> str:
    """macOS saves an accent as a character of its own, which would change a task's id, its split and its grading."""
    return unicodedata.normalize("NFC", text)


def _blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


READERS = {".txt": _plain_lines, ".jsonl": _json_lines, ".csv": _table, ".tsv": _table, ".parquet": _parquet}
