"""Reach a target article by following links."""

from wikispeedia.environment import Wikispeedia, WikispeediaOptions

__all__ = ["Wikispeedia", "WikispeediaOptions"]
