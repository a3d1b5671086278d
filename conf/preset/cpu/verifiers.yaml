# @package _global_
# A taskset starts a program or two for each turn, so there are few episodes, and few at once.
engine:
  concurrency: 4
sampling:
  max_tokens: 128
limits:
  context_tokens: 2048
train:
  steps: 3
  group_size: 4
  micro_batch_tokens: 2048
eval:
  tasks: 8
audit:
  tasks: 2
