#!/bin/bash
set -e
cd /app/photos
for name in *.JPG; do
  stem=${name%.JPG}
  mv "$name" "${stem// /_}.jpg"
done
