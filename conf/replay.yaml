defaults:
  - base
  - _self_

flow: replay
