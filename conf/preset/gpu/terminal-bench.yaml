# @package _global_
sampling:
  max_tokens: 2048
limits:
  turns: 30
  context_tokens: 16384
  seconds: 86400  # the task's own time limit binds
