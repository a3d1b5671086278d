FROM debian:bookworm-slim
WORKDIR /app
RUN mkdir photos && for name in "old bridge.JPG" harbour.JPG "tram 12.JPG" notes.txt; do echo "$name" > "photos/$name"; done
