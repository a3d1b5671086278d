"""Pinned packages, each installed into a virtual environment of its own."""

from rollproof.pins.installer import Installation, install, installed
from rollproof.pins.pin import Pin
from rollproof.pins.resolver import pin_requirement, resolve

__all__ = ["Installation", "Pin", "install", "installed", "pin_requirement", "resolve"]
