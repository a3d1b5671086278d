# Two small cells, to try a change. It sees failing checks and large drops only.
matrix:
  env: [reverse-text]
  harness: [default, rlm]
overrides:
  train.steps: 2
  eval.tasks: 32
  eval.attempts: 1
trend_tasks: 8
deadline_hours: 0.5
