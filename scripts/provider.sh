#!/bin/bash
# Builds target/provider/qatcrypto.so, the OpenSSL provider for other programs, and prints its path.
# It is linked to the system's libcrypto, which must be 3.0 or later. docs/module.md says how to use it.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

(($# == 0)) || die "usage: $0"
[[ ${OPENSSL_DIR:-} ]] || pkg-config --atleast-version=3.0 libcrypto ||
    die "OpenSSL 3.0 or later was not found: install libssl-dev and pkg-config, or set OPENSSL_DIR"

# Alone, since the other packages would turn on the vendored OpenSSL. A job cannot be paused from a second libcrypto.
cargo build --release --locked --package qatcrypto

target=$(realpath "${CARGO_TARGET_DIR:-target}")
mkdir -p "$target/provider"
# Renamed into place, so that a program which has loaded the last build keeps it.
install -m 644 "$target/release/libqatcrypto.so" "$target/provider/.qatcrypto.$$"
mv "$target/provider/.qatcrypto.$$" "$target/provider/qatcrypto.so"
echo "$target/provider/qatcrypto.so"
