#!/bin/bash
(
  set -ex
  cd /app/photos
  [ "$(echo *)" = "harbour.jpg notes.txt old_bridge.jpg tram_12.jpg" ]
  [ "$(cat *)" = $'harbour.JPG\nnotes.txt\nold bridge.JPG\ntram 12.JPG' ]
)
echo $(($? == 0)) > /logs/verifier/reward.txt
