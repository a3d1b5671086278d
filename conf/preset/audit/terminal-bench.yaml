# @package _global_
# Every selected task is audited, under budgets like those of an API model in flows.evaluate.
env:
  args:
    eval_share: 1
eval:
  tasks: 100000
audit:
  tasks: 100000
sampling:
  max_tokens: 8192
limits:
  turns: 1000
  tool_calls: 10000
  context_tokens: 128000
  seconds: 86400
