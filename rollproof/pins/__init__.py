"""Pinned packages, each installed into a virtual environment of its own."""

from rollproof.pins.build import InstallError
from rollproof.pins.installer import Installation, install, installed
from rollproof.pins.pin import Pin
from rollproof.pins.repository import Commit
from rollproof.pins.resolver import commits_between, pin_requirement, resolve

__all__ = [
    "Commit",
    "InstallError",
    "Installation",
    "Pin",
    "commits_between",
    "install",
    "installed",
    "pin_requirement",
    "resolve",
]
