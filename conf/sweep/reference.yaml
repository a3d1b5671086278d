# The reference workload: three runs that each fit one GPU. See docs/gpu.md.
matrix:
  env: [reverse-text, wikispeedia]
  harness: [default, rlm]
exclude:
  - {env: reverse-text, harness: rlm}
overrides:
  hardware: gpu
  model: qwen3-4b
  train.steps: 5
