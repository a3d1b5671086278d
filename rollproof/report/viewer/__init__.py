"""The viewer: one page that shows a run from its verdict down to each token."""

from rollproof.report.viewer.report import write_report

__all__ = ["write_report"]
