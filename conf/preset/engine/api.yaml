# @package _global_
# This machine's size says nothing about the model's, and a reasoning model needs room.
engine:
  concurrency: 16
sampling:
  max_tokens: 8192
limits:
  turns: 50
  tool_calls: 200
  context_tokens: 128000
  seconds: 7200  # outlasts all tries of a request, so that a server that hangs gives an error and not a score
