"""`rollproof import`: a prime-rl config as options of ours."""
