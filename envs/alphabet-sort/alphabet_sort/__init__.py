"""Keep a growing list of names sorted over several turns."""

from alphabet_sort.environment import AlphabetSort, AlphabetSortOptions

__all__ = ["AlphabetSort", "AlphabetSortOptions"]
