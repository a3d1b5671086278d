"""Tells what Monty lacks from the model's own mistakes, which CPython would refuse too. It runs none of the code."""

import ast
import builtins
import encodings
import functools
import importlib
import io
import pkgutil
import re
import sys
import types
import warnings

MONTY_MODULES = (
    *("asyncio", "base64", "binascii", "bisect", "collections", "colorsys", "copy", "csv", "dataclasses", "datetime"),
    *("decimal", "fnmatch", "functools", "hashlib", "itertools", "json", "keyword", "math", "os", "pathlib"),
    *("posixpath", "random", "re", "stat", "statistics", "sys", "time", "tomllib", "typing", "unicodedata"),
    "annotationlib",
)
"""Only these are imported to look a name up, since the code can raise an error that names any module."""

_ADMITTED = re.compile(
    r"\w+Error: .*(Monty does not|not yet support|not supported in this environment|cannot suspend in this)"
)
_LAZY = r"(next\(|= ?\()[^\[].{0,200} for |\b(zip|enumerate|reversed|filter)\("
"""A generator expression or an iterator, which in Monty is a list."""
# Monty words these as CPython words a mistake, so it takes the code to tell.
_IN_CONTEXT = {
    r"TypeError: 'list' object is not an iterator": _LAZY,
    r"TypeError: object of type '\w+' has no len": r"def __len__",
    r"TypeError: '[<>]=?' not supported between instances": r"def __[lg][te]__",
    r"PermissionError": r"""open\(.{0,200}['"][wax][bt+]*['"]|\.(write_text|write_bytes|mkdir|makedirs)\(""",
}


def is_refusal(error: str, code: str) -> bool:
    if _ADMITTED.match(error):
        return True
    if error.startswith("SyntaxError"):
        return "format specifier" not in error and _compiles(code)  # which CPython rejects only as it runs
    if found := re.match(r"ModuleNotFoundError: No module named '([\w.]+)'", error):
        package, _, module = found[1].partition(".")
        return module in _submodules(package) if module else package in sys.stdlib_module_names
    if found := re.match(r"NameError: name '(\w+)' is not defined", error):
        return found[1] not in ("_", "help") and hasattr(builtins, found[1])
    if found := re.match(r"ImportError: cannot import name '(?P<name>\w+)' from '(?P<owner>[\w.]+)'", error) or (
        re.match(r"AttributeError: [a-z ]*'(?P<owner>[\w.]+)'[a-z ]* has no attribute '(?P<name>\w+)'", error)
    ):
        # Every object has the attributes of `object`, and those of the model's own classes have a `__dict__` too.
        return found["name"] in _attributes().get(found["owner"], {*dir(object), "__dict__"})
    if found := re.match(r"LookupError: unknown encoding: (.+)", error):
        return encodings.search_function(found[1].lower()) is not None
    return any(re.match(message, error) and re.search(sign, code) for message, sign in _IN_CONTEXT.items())


def _compiles(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(code, "<repl>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return False
    return True


def _submodules(package: str) -> list[str]:
    folders = getattr(importlib.import_module(package), "__path__", []) if package in MONTY_MODULES else []
    without_file = ["abc"] if package == "collections" else []
    return [module.name for module in pkgutil.iter_modules(folders)] + without_file


@functools.cache
def _attributes() -> dict[str, set[str]]:
    """CPython's, for each module and type that Monty has, under the names that its errors use."""
    modules = {name: importlib.import_module(name) for name in MONTY_MODULES}
    kinds = [kind for module in (*modules.values(), io, types, builtins) for kind in vars(module).values()]
    kinds += [type({}.keys()), type({}.values()), type({}.items())]
    found = {name: set(dir(module)) for name, module in modules.items()}
    for kind in kinds:
        if isinstance(kind, type):
            for name in (kind.__name__, f"{kind.__module__}.{kind.__name__}"):
                found.setdefault(name, set(dir(kind)))
    return found
