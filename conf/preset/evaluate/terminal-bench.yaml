# @package _global_
# Every selected task is scored, and its own time limit is what binds.
env:
  args:
    eval_share: 1
eval:
  tasks: 100000
limits:
  turns: 1000
  tool_calls: 10000
  seconds: 86400
