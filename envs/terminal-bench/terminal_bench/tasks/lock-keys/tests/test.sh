#!/bin/bash
(
  set -ex
  cd /app/keys
  [ "$(stat -c %a . web.key mail.key old/db.key README | xargs)" = "700 600 600 600 666" ]
  [ "$(cat web.key mail.key old/db.key | xargs)" = "web.key mail.key old/db.key" ]
)
echo $(($? == 0)) > /logs/verifier/reward.txt
