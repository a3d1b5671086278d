#!/bin/bash
(
  set -ex
  [ "$(tr -d "[:space:]" < /app/count.txt)" = 4 ]
)
echo $(($? == 0)) > /logs/verifier/reward.txt
