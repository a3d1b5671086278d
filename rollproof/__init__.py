"""rollproof: find out in minutes whether an RL run on an LLM agent will be right."""
