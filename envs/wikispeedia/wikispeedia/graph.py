"""Articles, their links and the distances between them."""

import random
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from urllib.parse import unquote


def title_of(name: str) -> str:
    """Decode a name as the data files spell it."""
    return unquote(name).replace("_", " ")


def find_title(typed: str, titles: Collection[str]) -> str | None:
    """Forgive case, underscores and percent-encoding. An exact spelling wins where titles differ only by case."""
    for exact in (typed, title_of(typed)):
        if exact in titles:
            return exact
    wanted = _fold(title_of(typed))
    return next((title for title in titles if _fold(title) == wanted), None)


def _fold(title: str) -> str:
    return " ".join(unicodedata.normalize("NFC", title).casefold().split())


class Graph:
    """Immutable, so that concurrent episodes can share it."""

    def __init__(self, links: Mapping[str, Sequence[str]]) -> None:
        self.links = links
        self.titles = sorted(links)
        self._index = {title: index for index, title in enumerate(self.titles)}
        self._rings = self._search()

    def _search(self) -> list[dict[str, int]]:
        """`rings[d][target]` has a bit set for each article exactly `d` clicks from the target.

        Integers as bit sets search from all targets at once: a fraction of a second for SNAP's 21 million pairs.
        """
        ring = {title: 1 << index for title, index in self._index.items()}
        seen = dict(ring)
        rings = []
        while ring:
            rings.append(ring)
            reached = dict.fromkeys(self.titles, 0)
            for page, sources in ring.items():
                for link in self.links[page]:
                    reached[link] |= sources
            ring = {target: new for target, sources in reached.items() if (new := sources & ~seen[target])}
            for target, new in ring.items():
                seen[target] |= new
        return rings

    def distance(self, source: str, target: str) -> int | None:
        bit = 1 << self._index[source]
        return next((distance for distance, ring in enumerate(self._rings) if ring.get(target, 0) & bit), None)

    def count_pairs(self, distance: int, targets: Collection[str]) -> int:
        return sum(sources.bit_count() for sources in self._ring(distance, targets).values())

    def draw_pairs(self, distance: int, targets: Collection[str], rng: random.Random) -> Iterator[tuple[str, str]]:
        """Every (source, target) at this distance, once, in random order.

        The target is drawn first. Drawn by pair, hubs would dominate short distances and obscure pages long ones.
        """
        remaining = list(self._ring(distance, targets).items())
        while remaining:
            target, sources = remaining.pop(rng.randrange(len(remaining)))
            source = rng.choice([index for index, bit in enumerate(reversed(f"{sources:b}")) if bit == "1"])
            yield self.titles[source], target
            if others := sources & ~(1 << source):
                remaining.append((target, others))

    def _ring(self, distance: int, targets: Collection[str]) -> dict[str, int]:
        ring = self._rings[distance] if distance < len(self._rings) else {}
        return {target: ring[target] for target in targets if target in ring}

    def shortest_path(self, source: str, target: str) -> list[str]:
        """The articles to click, ending with the target, which must be reachable."""
        path = [source]
        for left in reversed(range(self.distance(source, target) or 0)):
            closer = self._rings[left][target]
            path.append(next(link for link in self.links[path[-1]] if closer >> self._index[link] & 1))
        return path[1:]
