# @package _global_
defaults:
  - override /model: smollm2-135m
  - override /engine: embedded

hardware:
  name: cpu
  device: cpu
sampling:
  max_tokens: 64
limits:
  turns: 6
  context_tokens: 1024
train:
  lr: 3.0e-5
  micro_batch_tokens: 1024
