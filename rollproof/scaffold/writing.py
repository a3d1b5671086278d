"""A new environment's files, from the templates beside this module."""

import contextlib
import json
import keyword
import os
import re
import sys
from pathlib import Path
from string import Template

from rollproof.errors import ConfigError
from rollproof.paths import SHIPPED

_TEMPLATES = {
    "pyproject.toml": "envs/$name/pyproject.toml",
    "environment.py": "envs/$name/$package/__init__.py",
    "test.py": "envs/$name/tests/test_$package.py",
    "env.yaml": "conf/env/$name.yaml",
    "preset.yaml": "conf/preset/cpu/$name.yaml",
}
_TAKEN = {
    *("rollproof", "flows", "tasks", "tests", "envs", "conf", "envkit", "rollproof_envkit", "pytest"),
    *("pydantic", "pydantic_core", "annotated_types", "typing_extensions", "typing_inspection"),
    *("true", "false", "null", "nan", "inf"),  # on a command line, these are not text
}


def new_environment(name: str, root: Path) -> list[Path]:
    """Write `envs/NAME` and its settings under `root`, and return the files. Nothing is ever overwritten."""
    package = _package_of(name)
    files = {
        root / _fill(place, name, package): _fill(_template(template), name, package)
        for template, place in _TEMPLATES.items()
    }
    files[root / "envs" / name / package / "tasks.jsonl"] = _sample_tasks()
    if present := [path for path in (root / "envs" / name, *files) if os.path.lexists(path)]:
        raise ConfigError(f"{present[0]} already exists. Choose another name, or remove it.")
    _write_all(files)
    return list(files)


def _package_of(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 50:
        raise ConfigError(
            f"{name!r} cannot name an environment. Use up to 50 lower-case letters, digits and hyphens, as in my-tasks."
        )
    package = name.replace("-", "_")
    shipped = {file.stem.replace("-", "_") for file in (SHIPPED / "conf" / "env").glob("*.yaml")}
    if package in shipped:
        raise ConfigError(f"There is already an environment named {name}. Choose another name.")
    if package in _TAKEN | sys.stdlib_module_names or package == "test" or keyword.iskeyword(package):
        raise ConfigError(f"Python or rollproof already uses the name {package}. Try {name}-env.")
    return package


def _template(name: str) -> str:
    return (Path(__file__).with_name("templates") / f"{name}.template").read_text(encoding="utf-8")


def _fill(text: str, name: str, package: str) -> str:
    return Template(text).substitute(name=name, package=package)


def _sample_tasks() -> str:
    """Sums that a small model gets right only some of the time, so that a smoke has something to learn from."""
    sums = ({"question": f"What is {a} + {b}?", "answer": str(a + b)} for a in range(1, 21) for b in range(1, 11))
    return "".join(f"{json.dumps(row)}\n" for row in sums)


def _write_all(files: dict[Path, str]) -> None:
    """All or none, so that the same command works once the cause of a failure is gone."""
    try:
        with contextlib.ExitStack() as undo:
            for path, text in files.items():
                for folder in reversed([parent for parent in path.parents if not parent.is_dir()]):
                    folder.mkdir()
                    undo.callback(folder.rmdir)
                with path.open("x", encoding="utf-8") as file:
                    undo.callback(path.unlink)
                    file.write(text)
            undo.pop_all()
    except OSError as error:
        raise ConfigError(f"Cannot write {error.filename or path}: {error.strerror}.") from None
