name: rlm
