# The shipped environments under both harnesses: 12 cells. See docs/sweeps.md.
matrix:
  env: [reverse-text, alphabet-sort, wikispeedia]
  harness: [default, rlm]
seeds: [0, 1]
overrides:
  # 512 episodes a cell, the size at which tests/regression/test_simulation.py finds a drop of 0.15
  eval.tasks: 128
  eval.attempts: 4
deadline_hours: 6
cron: "0 2 * * *"
