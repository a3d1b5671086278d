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
  steps: 12  # with fewer examples, the model clicks the target even where the page has no such link
  tasks_per_step: 8
train:
  lr: 5.0e-6  # a few short episodes with rewards of 0 or 1 make a noisy gradient
