"""Reverse a text, by characters or by words."""

from reverse_text.environment import ReverseText, ReverseTextOptions

__all__ = ["ReverseText", "ReverseTextOptions"]
