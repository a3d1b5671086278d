# @package _global_
sampling:
  max_tokens: 256
limits:
  turns: 4
  context_tokens: 2048
warmup:
  steps: 8
  tasks_per_step: 3
train:
  steps: 3
  tasks_per_step: 3
  group_size: 4
  micro_batch_tokens: 2048
eval:
  tasks: 3
