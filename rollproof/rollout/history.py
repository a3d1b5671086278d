"""A conversation as the template's text, and as the ids that the model saw and wrote."""

from collections.abc import Sequence
from typing import Any


class History:
    """It holds only what it adds to an `earlier` one, so that an episode's memory is linear in its turns."""

    def __init__(
        self,
        text: str,
        ids: list[int],
        earlier: "History | None" = None,
        messages: int = 0,
        tools: Sequence[dict[str, Any]] = (),
    ) -> None:
        self.earlier, self.messages, self.tools = earlier, messages, tools
        self._text, self.own_ids = text, ids
        self.length: int = len(ids) + (earlier.length if earlier else 0)
        """In ids."""

    @property
    def text(self) -> str:
        return "".join(part._text for part in self._parts())

    @property
    def ids(self) -> list[int]:
        ids: list[int] = []
        for part in self._parts():
            ids += part.own_ids
        return ids

    def opens(self, ids: list[int]) -> bool:
        return ids[self.length - len(self.own_ids) : self.length] == self.own_ids and ids[: self.length] == self.ids

    def _parts(self) -> list["History"]:
        parts = [self]
        while earlier := parts[-1].earlier:
            parts.append(earlier)
        return parts[::-1]
