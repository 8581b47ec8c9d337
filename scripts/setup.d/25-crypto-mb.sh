#!/bin/bash
# Intel's crypto_mb, which `cargo bench --bench crypto` loads as the peer of the IFMA kernels.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

if [[ $(uname -m) == x86_64 ]]; then
    unpack_debs trixie "$TOOLS/crypto-mb" libcrypto-mb11
fi
