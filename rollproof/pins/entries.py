"""Finding a package's environment classes by reading its source. Nothing of it is run."""

import ast
from dataclasses import dataclass
from pathlib import Path

from rollproof.pins import content

NOT_THE_PACKAGE = {"tests", "test", "examples", "docs", "scripts"}
SOURCE_FOLDERS = ("src", "python", "lib")
TASK_METHODS = {"tasks", "all_tasks"}


@dataclass(frozen=True)
class _Class:
    module: str
    bases: set[str]
    """By their last name. envkit's own is `envkit.Environment`."""
    methods: set[str]


def find(package: Path) -> list[str]:
    """Each complete subclass of `envkit.Environment`, as `module:Class`."""
    classes: list[tuple[str, _Class]] = []
    imports: dict[str, dict[str, str]] = {}
    for file in _modules(package):
        parts = file.relative_to(package).with_suffix("").parts
        module = ".".join(parts[1:] if parts[0] in SOURCE_FOLDERS else parts).removesuffix(".__init__")
        try:
            body = ast.parse(file.read_bytes()).body
        except SyntaxError:  # a template, say. In a real module, the first run reports it
            continue
        imports[module] = _imports(body)
        classes += [
            (node.name, _read(node, module, imports[module])) for node in body if isinstance(node, ast.ClassDef)
        ]
    entries = []
    for name, found in classes:
        bases, methods = _inherited(found, classes)
        complete = "start" in methods and methods & TASK_METHODS
        if "envkit.Environment" in bases and complete and not name.startswith("_"):
            top = found.module.partition(".")[0]  # a name that the package exports survives a move of its file
            exported = name in imports.get(top, {}) and [other for other, _ in classes].count(name) == 1
            entries.append(f"{top if exported else found.module}:{name}")
    return entries


def _modules(package: Path) -> list[Path]:
    files = list(content.files(package))
    others = {file.parent for file in files if file.name == "pyproject.toml"} - {package}
    others |= {package / name for name in NOT_THE_PACKAGE}
    return [
        file for file in files if file.suffix == ".py" and not file.match("test_*") and others.isdisjoint(file.parents)
    ]


def _imports(body: list[ast.stmt]) -> dict[str, str]:
    return {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }


def _read(node: ast.ClassDef, module: str, imports: dict[str, str]) -> _Class:
    written = (ast.unparse(base).partition("[")[0] for base in node.bases)
    paths = (imports.get(name, name).split(".") for name in written)
    bases = {f"envkit.{path[-1]}" if path[0] == "envkit" else path[-1] for path in paths}
    methods = {each.name for each in node.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)}
    return _Class(module, bases, methods)


def _inherited(found: _Class, classes: list[tuple[str, _Class]]) -> tuple[set[str], set[str]]:
    family = [found]
    for member in family:
        family += [other for name, other in classes if name in member.bases and other not in family]
    return set().union(*(each.bases for each in family)), set().union(*(each.methods for each in family))
