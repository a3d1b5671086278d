#!/bin/bash
set -e
printf '%s\n' '#!/bin/bash' 'tar -czf "$2" -C "$1" .' > /app/backup.sh
