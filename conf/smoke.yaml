defaults:
  - base
  - _self_

flow: smoke
