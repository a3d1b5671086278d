"""The checks, and the verdict that they add up to. A check of your own needs only the names exported here."""

from rollproof.checks.evidence import Evidence
from rollproof.checks.finding import Finding, Place

__all__ = ["Evidence", "Finding", "Place"]
