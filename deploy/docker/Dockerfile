# From the top of the repository:
#   docker build -f deploy/docker/Dockerfile -t fetchgate:0.1.0 .
#   docker build -f deploy/docker/Dockerfile -t fetchgate-firewall:0.1.0 --target firewall .

FROM rust:1.95-slim-bookworm AS build
# jemalloc is built with make.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends make \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked \
    && deploy/docker/assemble target/release/fetchgate /image

# For the Kubernetes init container, which mounts the ruleset.
FROM debian:bookworm-slim AS firewall
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nftables \
    && rm -rf /var/lib/apt/lists/*
ENTRYPOINT ["nft"]

FROM scratch AS fetchgate
COPY --from=build /image /
USER 65532:65532
ENV FETCHGATE_CONFIG=/etc/fetchgate/fetchgate.toml FETCHGATE_STATE_DIR=/var/lib/fetchgate
EXPOSE 3128
# The image has no curl, so fetchgate asks its own admin listener.
HEALTHCHECK --interval=10s --start-period=10s --start-interval=1s \
    CMD ["/usr/bin/fetchgate", "get", "--config", "/usr/share/fetchgate/probe.toml", "http://127.0.0.1:9128/readyz"]
ENTRYPOINT ["/usr/bin/fetchgate"]
CMD ["serve"]
