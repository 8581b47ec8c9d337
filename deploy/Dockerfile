# From the repository's root:
#   docker build -f deploy/Dockerfile -t tls-terminator .
# With a binary that is already built and lies in the build context:
#   docker build -f deploy/Dockerfile -t tls-terminator --build-arg PREBUILT=tls-terminator target/optimized

# Debian 13.
ARG BASE_IMAGE=debian:13-slim
# Rust 1.95 or later on Debian, with a glibc no newer than the base image's. The script installs what else it needs.
ARG BUILDER_IMAGE=rust:1-trixie
ARG PREBUILT=""

FROM ${BUILDER_IMAGE} AS binary
WORKDIR /src
COPY . .
RUN scripts/optimize.sh && cp target/optimized/tls-terminator /tls-terminator

FROM scratch AS binary-prebuilt
ARG PREBUILT
COPY --chmod=755 ${PREBUILT} /tls-terminator

FROM binary${PREBUILT:+-prebuilt} AS chosen
# buildah leaves a container behind for a stage that has no instruction.
WORKDIR /

FROM ${BASE_IMAGE} AS system
# Debian has qatlib for x86-64 only. A base that has everything needs no network.
RUN set -eu; \
    packages=ca-certificates; \
    if [ "$(dpkg --print-architecture)" = amd64 ]; then packages="$packages libqat4 libusdm0"; fi; \
    if ! dpkg --status $packages >/dev/null 2>&1; then \
        apt-get update; \
        DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $packages; \
        apt-get clean; \
        rm -rf /var/lib/apt/lists/*; \
    fi

FROM system
LABEL org.opencontainers.image.title="tls-terminator" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=chosen /tls-terminator /usr/local/bin/tls-terminator
# A number, so that Kubernetes can tell that it is not root. Nothing is written to disk.
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["/usr/local/bin/tls-terminator"]
