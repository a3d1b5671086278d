"""Runs a verifiers package, unmodified. It is installed beside the package, and so meets the release that that pins."""

from verifiers_bridge.environment import Verifiers

__all__ = ["Verifiers"]
