# @package _global_
env:
  args:
    graph: mini
    min_distance: 1
    max_distance: 2
sampling:
  max_tokens: 48
limits:
  turns: 3
warmup:
  steps: 8
