# Later entries override earlier ones, and the command line overrides them all.
defaults:
  - settings  # the defaults in rollproof/config/
  - model: smollm2-135m
  - engine: embedded
  - hardware: cpu  # replaced by what this machine has
  - harness: default
  - env: wikispeedia
  - optional preset: ${hardware}/${env}  # an environment's sizes on this hardware
  - optional preset/engine: ${engine}
