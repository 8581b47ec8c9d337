#!/bin/bash
# The image's system layer on the debootstrap root, built here so that the tests need no network.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

apt_install buildah podman runc

if ! buildah inspect --type image localhost/trixie >/dev/null 2>&1; then
    say "making an image of $TRIXIE"
    container=$(buildah from scratch)
    buildah add --quiet --chown 0:0 "$container" "$TRIXIE" /
    buildah commit --quiet --rm "$container" localhost/trixie >/dev/null
fi

if ! cmp --silent "$REPO/deploy/Dockerfile" "$TOOLS/Dockerfile.built"; then
    say "building the image's system layer"
    # The build uses this machine's mirror, so it treats that mirror's dates as this machine's apt does.
    checks_dates=true
    eval "$(apt-config shell checks_dates Acquire::Check-Valid-Until/b)"
    buildah bud --pull-never --isolation chroot --target system --tag localhost/tls-terminator-system \
        --build-arg "CHECK_VALID_UNTIL=$checks_dates" \
        --build-arg BASE_IMAGE=localhost/trixie "$REPO/deploy" >"$TOOLS/image.log" 2>&1 ||
        die "the build failed; see $TOOLS/image.log"
    cp "$REPO/deploy/Dockerfile" "$TOOLS/Dockerfile.built"
fi
