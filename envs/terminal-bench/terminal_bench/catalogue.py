"""The tasks that the options select, and why the others among them cannot run."""

import difflib
import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from envkit import OptionsError
from terminal_bench.config import TaskConfig
from terminal_bench.folder import TaskFolder, UnusableError, read_config
from terminal_bench.options import TerminalBenchOptions
from terminal_bench.variables import resolve

SHIPPED = Path(__file__).with_name("tasks")
_MARKS = ("task.toml", "instruction.md", "task.yaml", "tests/test.sh")


class Catalogue:
    def __init__(self, options: TerminalBenchOptions) -> None:
        self.folders: dict[str, TaskFolder] = {}
        self.skipped: dict[str, str] = {}
        self._options = options
        self._labels: dict[str, set[str]] = {"categories": set(), "difficulties": set()}
        root = options.tasks_dir.expanduser().resolve() if options.tasks_dir else SHIPPED
        paths = _find(root)
        for key in ("names", "exclude", "unisolated"):
            _check_selectors(key, getattr(options, key), set(paths))
        for name, path in paths.items():
            if matches(name, options.names or ["*"]) and not matches(name, options.exclude):
                try:
                    self._add(path)
                except (UnusableError, OSError) as error:
                    self.skipped[name] = str(error)
        for key, labels in self._labels.items():
            _check_selectors(key, getattr(options, key), labels)
        if not self.folders:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.skipped.items())
            raise OptionsError(f"env.args selects no task in {root} that can run.{reasons}")

    def _add(self, path: Path) -> None:
        if self._is_wanted(config := read_config(path)):
            for table in (config.environment, config.verifier, config.solution):
                resolve(table.env, self._options)
            self.folders[path.name] = TaskFolder.read(path, config)

    def _is_wanted(self, config: TaskConfig) -> bool:
        wanted = True
        for key, field in (("categories", "category"), ("difficulties", "difficulty")):
            self._labels[key].add(label := str(config.metadata.get(field, "")))
            wanted &= matches(label, getattr(self._options, key) or ["*"])
        return wanted


def matches(name: str, patterns: list[str]) -> bool:
    return any(name == pattern or fnmatchcase(name.casefold(), pattern.casefold()) for pattern in patterns)


def _check_selectors(key: str, patterns: list[str], known: set[str]) -> None:
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in known):
            nearest = difflib.get_close_matches(pattern, known - {""}, cutoff=0)
            raise OptionsError(f"env.args.{key}: no task matches {pattern!r}. Nearest: {', '.join(nearest) or 'none'}.")


def _find(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        raise OptionsError(f"env.args.tasks_dir={root} is not a folder.")
    paths: dict[str, Path] = {}
    for path in _walk(root):
        if paths.setdefault(path.name, path) != path:
            raise OptionsError(f"Two tasks are named {path.name}: {paths[path.name]} and {path}. Rename one.")
    if not paths:
        raise OptionsError(f"env.args.tasks_dir={root} holds no task: no folder in it has a task.toml.")
    return paths


def _walk(root: Path) -> Iterator[Path]:
    for folder, inner, _ in os.walk(root, followlinks=True):
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__")))
        if any(Path(folder, mark).exists() for mark in _MARKS):
            inner.clear()
            yield Path(folder)
