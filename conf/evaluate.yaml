defaults:
  - base
  - optional preset/evaluate: ${env}
  - _self_

flow: evaluate
warmup:
  steps: 0
train:
  steps: 0
