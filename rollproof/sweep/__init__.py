"""A matrix of runs, each compared with its baseline."""
