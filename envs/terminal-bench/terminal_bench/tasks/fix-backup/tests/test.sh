#!/bin/bash
(
  set -ex
  cd "$(mktemp -d)"
  mkdir "my files" restored
  echo one > "my files/a b.txt"
  echo two > "my files/.hidden"
  # The script is the agent's, so it runs as a user who can reach neither the tests nor the reward.
  chmod 700 /tests /logs/verifier
  cp /app/backup.sh .
  chown -R nobody .
  setpriv --reuid=nobody --regid=nogroup --clear-groups --no-new-privs bash backup.sh "$PWD/my files" "$PWD/my backup.tgz"
  gzip -t "my backup.tgz"
  tar -xf "my backup.tgz" -C restored
  diff -r "my files" restored
)
echo $(($? == 0)) > /logs/verifier/reward.txt
