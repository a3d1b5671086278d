# @package _global_
env:
  args:
    max_turns: 2
    max_names: 2
warmup:
  steps: 6
