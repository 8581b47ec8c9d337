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
# Debian 13's own qatlib, 24.02, misses devices outside PCI domain 0000, is slow on a second socket, and knows no Gen6.
# So its two libraries, and nothing else, come from the next release. Debian has qatlib for x86-64 only.
# A base that has everything needs no network.
ARG QATLIB_SUITE=forky
ARG QATLIB_VERSION=26.08
# For apt. Only a mirror that is a snapshot needs false.
ARG CHECK_VALID_UNTIL=true
RUN set -eu; \
    has_qatlib() { \
        [ "$(dpkg --print-architecture)" != amd64 ] || \
            dpkg --compare-versions "$(dpkg-query -W -f '${Version}' libqat4 2>/dev/null)" ge "$QATLIB_VERSION"; \
    }; \
    if has_qatlib && dpkg --status ca-certificates >/dev/null 2>&1; then exit 0; fi; \
    export DEBIAN_FRONTEND=noninteractive; \
    apt-get update -o Acquire::Check-Valid-Until="$CHECK_VALID_UNTIL"; \
    apt-get install --yes --no-install-recommends ca-certificates; \
    if ! has_qatlib; then \
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1); \
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $QATLIB_SUITE main" \
            >/etc/apt/sources.list.d/qatlib.list; \
        printf 'Package: *\nPin: release n=%s\nPin-Priority: -1\n\nPackage: libqat4 libusdm0\nPin: release n=%s\nPin-Priority: 990\n' \
            "$QATLIB_SUITE" "$QATLIB_SUITE" >/etc/apt/preferences.d/qatlib; \
        apt-get update -o Acquire::Check-Valid-Until="$CHECK_VALID_UNTIL"; \
        apt-get install --yes --no-install-recommends libqat4 libusdm0; \
        rm /etc/apt/sources.list.d/qatlib.list /etc/apt/preferences.d/qatlib; \
    fi; \
    has_qatlib; \
    apt-get clean; \
    rm -rf /var/lib/apt/lists/*

FROM system
LABEL org.opencontainers.image.title="tls-terminator" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
COPY --from=chosen /tls-terminator /usr/local/bin/tls-terminator
# A number, so that Kubernetes can tell that it is not root. Nothing is written to disk.
USER 65532:65532
EXPOSE 8443
ENTRYPOINT ["/usr/local/bin/tls-terminator"]
