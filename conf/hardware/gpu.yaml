# @package _global_
defaults:
  - override /model: qwen3-4b
  - override /engine: vllm

hardware:
  name: gpu
  device: cuda
engine:
  concurrency: 64
train:
  tasks_per_step: 8
  micro_batch_tokens: 8192  # a window, which must fit anyway. A group that is split computes its prompt again
  lora_rank: 16
  activation_checkpointing: true
eval:
  tasks: 64
