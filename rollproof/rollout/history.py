"""A conversation as the template's text, and as the ids that the model saw and wrote."""

from collections.abc import Callable, Sequence
from typing import Any


class History:
    """It holds only what it adds to an `earlier` one, so that an episode's memory is linear in its turns."""

    def __init__(
        self,
        text: str,
        ids: list[int],
        earlier: History | None = None,
        messages: int = 0,
        tools: Sequence[dict[str, Any]] = (),
    ) -> None:
        self.earlier, self.messages, self.tools = earlier, messages, tools
        self._text, self.own_ids = text, ids
        self.length: int = len(ids) + (earlier.length if earlier else 0)
        """In ids."""
        self._all_ids: list[int] | None = None  # a later history takes the list over, and adds to it

    @property
    def text(self) -> str:
        return "".join(part._text for part in self._back_until(lambda _: False))

    @property
    def ids(self) -> list[int]:
        first, *later = self._back_until(lambda part: part._all_ids is not None)
        ids, first._all_ids = first._all_ids or first.own_ids.copy(), None
        for part in later:
            ids += part.own_ids
        self._all_ids = ids
        return ids.copy()

    def opens(self, ids: list[int]) -> bool:
        return ids[self.length - len(self.own_ids) : self.length] == self.own_ids and ids[: self.length] == self.ids

    def _back_until(self, is_first: Callable[[History], bool]) -> list[History]:
        parts = [self]
        while not is_first(parts[-1]) and (earlier := parts[-1].earlier):
            parts.append(earlier)
        return parts[::-1]
