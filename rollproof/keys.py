"""Keys for settings and metrics."""

import re
from collections.abc import Iterator, Mapping
from typing import Any


def plain_name(name: str) -> str:
    """One part of a key, as MLflow accepts it."""
    return re.sub(r"[^\w\- ]", "_", name)[:100] or "_"


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
