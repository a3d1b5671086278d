"""`rollproof export`: a run's episodes as ATIF or chat JSONL."""

import argparse
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from rollproof import load_run
from rollproof.errors import ConfigError
from rollproof.paths import expand


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("rollproof export", description="Write a run's episodes as JSON lines.")
    parser.add_argument("run", metavar="RUN", help="a run's folder, its name, or `latest`")
    parser.add_argument(
        "--format",
        choices=["atif", "chat"],
        default="atif",
        help="atif (the default): a Harbor trajectory for each episode. chat: OpenAI messages for each conversation",
    )
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--stage", action="append", default=[], help="may be repeated (eval_before, train and eval)")
    which.add_argument("--episode", metavar="ID", help="this episode alone")
    parser.add_argument("--out", type=Path, metavar="FILE", help="a new file to write (standard output)")
    options = parser.parse_args(arguments)

    from rollproof.report import export

    run = load_run(options.run)
    episodes = [run.episode(options.episode)] if options.episode else export.select(run, options.stage)
    lines = export.lines(run, episodes, options.format)
    if options.out:
        _save(lines, expand(options.out))
    else:
        _print(lines)
    return 0


def _save(lines: Iterable[bytes], path: Path) -> None:
    try:
        file = path.open("xb")
    except FileExistsError:
        raise ConfigError(f"{path} exists. Remove it, or name a new file.") from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None
    try:
        with file:
            file.writelines(lines)
    except BaseException:
        path.unlink()  # part of an export would pass for a whole one
        raise


def _print(lines: Iterable[bytes]) -> None:
    try:
        sys.stdout.buffer.writelines(lines)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would complain
