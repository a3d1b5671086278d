# @package _global_
env:
  args:
    unit: word
    min_words: 4
    max_words: 4
sampling:
  max_tokens: 32
warmup:
  steps: 3
