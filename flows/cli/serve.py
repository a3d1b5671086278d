"""`rollproof serve`"""

from flows.serve import main

__all__ = ["main"]
