#!/bin/bash
(
  set -ex
  [ ! -L /app/totals.csv ]  # a link could point at the answer
  diff -Z /tests/expected.csv /app/totals.csv
)
echo $(($? == 0)) > /logs/verifier/reward.txt
