FROM debian:bookworm-slim
WORKDIR /app
COPY server.pl .
