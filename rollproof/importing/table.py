"""A TOML table that knows which of its keys nobody took."""

from collections.abc import Iterator
from typing import Any

from rollproof.errors import ConfigError
from rollproof.keys import flatten


class Table:
    def __init__(self, values: dict[str, Any], prefix: str = "") -> None:
        self.values, self._prefix = values, prefix
        self._parts: list[Table] = []

    def take[Value](self, kind: type[Value], *keys: str) -> Value | None:
        """The first of these dotted keys that is set. Any other is taken too, unless it says something else."""
        found = None
        for key in keys:
            table, name = self._holder(key)
            if name not in table:
                continue
            value = float(table[name]) if kind is float and type(table[name]) is int else table[name]
            if type(value) is not kind:
                raise ConfigError(f"{self._prefix}{key} must be of type {kind.__name__}, not {value!r}.")
            if found is None or found == value:
                found = value
                del table[name]
        return found

    def peek(self, key: str) -> Any:
        """Without taking it. TOML has no null, so None means that it is not set."""
        table, name = self._holder(key)
        return table.get(name)

    def tables(self, *keys: str) -> list[Table]:
        """An array of tables."""
        key = next((key for key in keys if self.peek(key) is not None), keys[0])
        items = self.take(list, key) or []
        if not all(isinstance(item, dict) for item in items):
            raise ConfigError(f"{self._prefix}{key} must be an array of tables.")
        parts = [Table(item, f"{self._prefix}{key}[{index}].") for index, item in enumerate(items)]
        self._parts += parts
        return parts

    def left(self) -> Iterator[str]:
        yield from (key for key, value in flatten(self.values, self._prefix) if value != {})
        for part in self._parts:
            yield from part.left()

    def _holder(self, key: str) -> tuple[dict[str, Any], str]:
        *sections, name = key.split(".")
        table: Any = self.values
        for section in sections:
            table = table.get(section) if isinstance(table, dict) else None
        return table if isinstance(table, dict) else {}, name
