"""Checks on an environment that need no model: scripted agents play it through the real harnesses."""

# They run in this order. The last four also judge the episodes that the others played.
NAMES = (
    "tool_schemas",
    "idle_reward",
    "reference_reward",
    "reference_budgets",
    "echo_reward",
    "independence",
    "replay",
    "disjoint_splits",
    "tool_arguments",
    "session_errors",
    "grader_errors",
    "valid_rewards",
)
