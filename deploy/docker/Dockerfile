# Build from the top of the repository:
#   docker build -f deploy/docker/Dockerfile -t effectgate .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --bin effectgate

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/effectgate effectgate \
    && install -d -o effectgate -g effectgate -m 700 /var/lib/effectgate
COPY --from=build /source/target/release/effectgate /usr/local/bin/effectgate
USER 10001:10001
ENV EFFECTGATE_CONFIG=/etc/effectgate/effectgate.toml
EXPOSE 3128 8080
ENTRYPOINT ["effectgate"]
CMD ["serve"]
