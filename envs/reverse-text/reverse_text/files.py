"""Reads the texts in a user's file."""

import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from envkit import OptionsError


def read_texts(path: Path, column: str) -> Iterator[str]:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise OptionsError(f"env.args.file: {path} must end in one of {', '.join(READERS)}.")
    try:
        for place, value in reader(path, column):
            if isinstance(value, str):
                yield value
            elif value is not None:
                raise OptionsError(
                    f"{path}, {place}: {value!r:.60} is not text. Set env.args.column to a column that holds text."
                )
    except UnicodeError as error:
        raise OptionsError(f"env.args.file: {path} is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        raise OptionsError(f"env.args.file: cannot read {path.absolute()}: {error.strerror or error}.") from error


def _lines(path: Path, column: str) -> Iterator[tuple[str, object]]:
    with path.open(encoding="utf-8-sig") as file:
        yield from ((f"line {number}", line) for number, line in enumerate(file, start=1) if line.strip())


def _json_lines(path: Path, column: str) -> Iterator[tuple[str, object]]:
    for place, line in _lines(path, column):
        try:
            row = json.loads(str(line))
        except json.JSONDecodeError as error:
            raise OptionsError(f"env.args.file: {path}, {place}: {error.msg}. Put one JSON object a line.") from error
        yield place, row[_require_column(row, column, f"{path}, {place}")] if isinstance(row, dict) else row


def _table(path: Path, column: str) -> Iterator[tuple[str, object]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        start, delimiter, header = _find_header(file, column, path)
        index = header.index(_require_column(header, column, str(path)))
        rows = csv.reader(file, delimiter=delimiter, strict=True)
        try:
            for row in rows:
                if any(cell.strip() for cell in row[len(header) :]):
                    raise csv.Error(f"{len(row)} cells under a header of {len(header)}")
                if index < len(row) and row != header:
                    yield f"line {start + rows.line_num}", row[index]
        except csv.Error as error:
            raise OptionsError(
                f"env.args.file: {path}, line {start + rows.line_num}: {error}. "
                f"Put a text that holds {delimiter!r} or quotes in double quotes, and double the quotes inside it."
            ) from error


def _find_header(lines: Iterable[str], column: str, path: Path) -> tuple[int, str, list[str]]:
    """Spreadsheets put titles above the header and vary the delimiter. The column's name settles both."""
    first: list[str] = []
    for number, line in enumerate(lines, start=1):
        for delimiter in "\t" if path.suffix.lower() == ".tsv" else ",;\t|":
            header = next(csv.reader([line], delimiter=delimiter))
            if _find_column(header, column):
                return number, delimiter, header
            first = first or header
    raise _no_column(first, column, str(path))


def _parquet(path: Path, column: str) -> Iterator[tuple[str, object]]:
    # Imported here, so that runs on generated texts start sooner.
    from pyarrow import ArrowInvalid, parquet

    try:
        with parquet.ParquetFile(path) as file:
            name = _require_column(file.schema_arrow.names, column, str(path))
            values = (value for batch in file.iter_batches(1024, columns=[name]) for value in batch[name].to_pylist())
            yield from ((f"row {number}", value) for number, value in enumerate(values, start=1))
    except ArrowInvalid as error:
        raise OptionsError(f"env.args.file: cannot read {path}: {error}") from error


def _find_column(names: Iterable[str], column: str) -> str | None:
    matches = [name for name in names if name.strip().casefold() == column.casefold()]
    return column if column in matches else next(iter(matches), None)


def _require_column(names: Iterable[str], column: str, where: str) -> str:
    if name := _find_column(names, column):
        return name
    raise _no_column(names, column, where)


def _no_column(names: Iterable[str], column: str, where: str) -> OptionsError:
    return OptionsError(f"{where} has no column {column!r}. Set env.args.column to one of {list(names)}.")


READERS = {".txt": _lines, ".jsonl": _json_lines, ".csv": _table, ".tsv": _table, ".parquet": _parquet}
