"""One episode: where the player is, and how they got there."""

from envkit import Score, Session, ToolCall, ToolError, tool
from wikispeedia.data import Data
from wikispeedia.graph import find_title


class Game(Session):
    instructions = "Reach the target page by clicking links, one at a time."

    def __init__(self, data: Data, source: str, target: str, distance: int) -> None:
        self._data = data
        self._target = target
        self._distance = distance
        self._trail = [source]
        self._clicks = 0
        self._invalid_clicks = 0
        self.prompt = self._page()

    @tool
    def click_link(self, article: str) -> str:
        """Open a link on the current page."""
        self._refuse_if_done()
        title = find_title(article, self._links())
        if title is None:
            self._invalid_clicks += 1
            raise ToolError("This page has no such link.")
        self._clicks += 1
        self._trail.append(title)
        self.done = title == self._target
        return self._page()

    @tool
    def go_back(self) -> str:
        """Return to the previous page."""
        self._refuse_if_done()
        if len(self._trail) == 1:
            raise ToolError("This is the first page.")
        self._trail.pop()
        return self._page()

    def score(self) -> Score:
        won = self._trail[-1] == self._target
        metrics = {
            "clicks": self._clicks,
            "invalid_clicks": self._invalid_clicks,
            "path_efficiency": self._distance / self._clicks if won else 0.0,
        }
        return Score(float(won), metrics)

    def solution(self) -> list[ToolCall]:
        path = self._data.graph.shortest_path(self._trail[0], self._target)
        return [ToolCall("click_link", {"article": title}) for title in path]

    def _refuse_if_done(self) -> None:
        # One reply can hold several calls. Those after the winning click must not undo it.
        if self.done:
            raise ToolError("The target is already reached.")

    def _links(self) -> list[str]:
        here = self._trail[-1]
        return [link for link in self._data.graph.links[here] if link != here]

    def _page(self) -> str:
        here = self._trail[-1]
        text = f"{self._data.texts[here]}\n" if self._data.texts else ""
        # Titles can hold commas, but never a bar.
        return f"Page: {here}\n{text}Links: {' | '.join(self._links()) or '(none)'}\nTarget: {self._target}"
