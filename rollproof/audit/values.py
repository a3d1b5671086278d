"""Arguments made from a tool's schema. Tools are real, so no value looks like a path, a URL or a command."""

from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

WORD = "lorem"
ODD_TEXTS = ["", " ", "lorem ipsum " * 1000, "Ünïcödé 漢字 עברית 🙂 e\u0301\u200b"]
_ODD: dict[str, list[Any]] = {
    "string": ODD_TEXTS,
    "integer": [0, -(10**6), 10**6],  # out of most ranges, yet harmless as a size
    "number": [0, -1e6, 1e6, 1e-300],
    "boolean": [True, False],
    "array": [[]],
    "object": [{}],
}
_PLAIN = {"integer": 1, "number": 1.0, "boolean": False, "null": None}
_ONE_OF_EACH_TYPE: list[Any] = [None, WORD, 7, 0.5, True, [WORD], {WORD: 1}]
_DEPTH = 4  # a schema can refer to itself


def plain_arguments(tool: Schema, text: str | None = None) -> dict[str, Any]:
    """Well-typed values for the required parameters. With `text`, every place that takes text gets it."""
    arguments: dict[str, Any] = _plain(tool["parameters"], tool["parameters"], text, _DEPTH)
    return arguments


def bad_arguments(tool: Schema, good: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The good arguments, with one thing wrong at a time."""
    root = tool["parameters"]
    yield good | {"no_such_argument": 1}
    for name, schema in root["properties"].items():
        yield {other: value for other, value in good.items() if other != name}
        yield from (good | {name: value} for value in (*_ONE_OF_EACH_TYPE, *_odd(schema, root, _DEPTH)))


def leaves(value: Any) -> list[Any]:
    if isinstance(value, dict | list):
        return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in leaves(part)]
    return [value]


def _forms(schema: Any, root: Schema) -> list[Schema]:
    """The alternatives that a schema allows. It may be invalid, which is another check's finding."""
    match schema:
        case {"$ref": str(reference)}:
            return _forms(root.get("$defs", {}).get(reference.rpartition("/")[2]), root)
        case {"anyOf": [_, *_] as options} | {"oneOf": [_, *_] as options}:
            return [form for option in options for form in _forms(option, root)]
        case {"type": [_, *_] as kinds}:
            return [schema | {"type": kind} for kind in kinds]
        case {"type": str()} | {"enum": _} | {"const": _}:
            return [schema]
    return [{"type": "string"}]


def _plain(schema: Any, root: Schema, text: str | None, depth: int) -> Any:
    forms = _forms(schema, root)
    match form := next((form for form in forms if form.get("type") == "string"), forms[0]):
        case {"enum": [value, *_]} | {"const": value}:
            return value
        case {"type": "array"}:
            items = form.get("prefixItems") or [form.get("items")]
            return [_plain(item, root, text, depth - 1) for item in items] if depth > 0 else []
        case {"type": "object", "properties": dict(properties)} if depth > 0:
            values = {name: _plain(part, root, text, depth - 1) for name, part in properties.items()}
            required = form.get("required", ())
            return {
                name: value for name, value in values.items() if name in required or (text and text in leaves(value))
            }
        case {"type": "object"}:
            return {WORD: text} if text else {}
        case {"type": "integer" | "number", "minimum": lowest}:
            return lowest
    return _PLAIN.get(form.get("type", ""), WORD if text is None else text)


def _odd(schema: Any, root: Schema, depth: int) -> Iterator[Any]:
    for form in _forms(schema, root) if depth else ():
        yield from _ODD.get(form.get("type", ""), ())
        yield from (form[bound] for bound in ("minimum", "maximum") if bound in form)
        match form:
            case {"enum": list(members)}:
                yield from members
            case {"type": "array"}:
                yield [_plain(form.get("items"), root, None, 1)] * 1000
                yield from ([item] for item in _odd(form.get("items"), root, depth - 1))
            case {"type": "object", "properties": dict(properties)}:
                good = _plain(form, root, None, depth)
                yield from (
                    good | {name: odd} for name in properties for odd in _odd(properties[name], root, depth - 1)
                )
