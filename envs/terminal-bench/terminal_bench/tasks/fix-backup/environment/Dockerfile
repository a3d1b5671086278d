FROM debian:bookworm-slim
WORKDIR /app
COPY backup.sh .
