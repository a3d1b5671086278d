#!/bin/bash
set -e
echo "good morning" > /app/greeting.txt
PORT=7070 perl /app/server.pl &
until (: < /dev/tcp/127.0.0.1/7070) 2> /dev/null; do sleep 0.1; done
