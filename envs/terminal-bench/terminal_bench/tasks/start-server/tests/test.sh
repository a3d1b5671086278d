#!/bin/bash
(
  set -ex
  [ "$(timeout 20 head -n 1 < /dev/tcp/127.0.0.1/7070)" = "good morning" ]
)
echo $(($? == 0)) > /logs/verifier/reward.txt
