#!/bin/bash
set -e
awk -F , -f /solution/totals.awk /app/sales.csv | sort -t , -k 2 -nr > /app/totals.csv
