"""Has anything got worse? `compare` weighs two stored runs, and `decide` says whether that is an alarm."""

from rollproof.regression.comparison import Comparison, compare
from rollproof.regression.decision import Outcome, decide
from rollproof.regression.paired import Change, TaskMeans, Thresholds, changes

__all__ = ["Change", "Comparison", "Outcome", "TaskMeans", "Thresholds", "changes", "compare", "decide"]
