"""Which Python an installation gets."""

import platform
from collections.abc import Iterable

from packaging.specifiers import SpecifierSet

OLDEST = ">=3.11"
"""For envkit and the environment host."""


def python_for(requirements: Iterable[str]) -> str:
    """Empty if this process's Python meets them all. Otherwise a request, for uv to find or fetch one that does."""
    wanted = SpecifierSet(",".join([OLDEST, *requirements]))
    return "" if wanted.contains(platform.python_version().rstrip("+"), prereleases=True) else str(wanted)
