"""A small continuous-batching engine for transformers models, in this process."""

from rollproof.engine.embedded.engine import EmbeddedEngine

__all__ = ["EmbeddedEngine"]
