#!/bin/bash
set -e
find /app/keys -name '*.key' -exec chmod 600 {} +
chmod 700 /app/keys
