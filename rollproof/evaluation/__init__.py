"""`flows.evaluate`: attempts that can be resumed, their score, and whether it can be trusted."""
