FROM debian:bookworm-slim
WORKDIR /app
RUN mkdir -p keys/old && for name in web.key mail.key old/db.key README; do echo "$name" > "keys/$name"; done \
    && chmod -R a+rwX keys && chown -R nobody keys
