defaults:
  - base
  - optional preset/audit: ${env}
  - _self_

flow: audit
