#!/bin/bash
set -e
cut -d ' ' -f 2 /app/service.log | grep -cx ERROR > /app/count.txt
