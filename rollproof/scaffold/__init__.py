"""Writes a new environment that works as it is."""

from rollproof.scaffold.writing import new_environment

__all__ = ["new_environment"]
