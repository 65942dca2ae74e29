FROM node:26-bookworm-slim AS node

FROM rust:1.100-bookworm AS build
# Node builds the console and the explorer, which are embedded in the binary.
COPY --from=node /usr/local /usr/local
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 ferryline \
    && install -d -o ferryline -m 700 /data
COPY --from=build /installed/bin/ferryline /usr/local/bin/ferryline
USER ferryline
ENV FERRYLINE_DATA_DIR=/data FERRYLINE_LISTEN=0.0.0.0:8080
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["ferryline"]
CMD ["serve"]
