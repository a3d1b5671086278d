"""Reads the texts in a user's file."""

from collections.abc import Iterator
from pathlib import Path

from envkit import OptionsError, read_rows


def read_texts(path: Path, column: str) -> Iterator[str]:
    try:
        # Of any size, since reading stops at `max_texts`.
        for row in read_rows(path, [column], advice="Set env.args.column to one of", max_bytes=None):
            if not isinstance(text := row[column], str):
                raise OptionsError(
                    f"{row.place}: {text!r:.60} is not text. Set env.args.column to a column that holds text."
                )
            yield text
    except OptionsError as error:
        raise OptionsError(f"env.args.file: {error}") from error
