#!/bin/bash
# Sets up what is missing, then runs every test.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

scripts/setup.sh

say "all tests, on libqat 24.02"
cargo test --workspace --locked --no-fail-fast

# With the binary that the tests have just run, before a build with other features replaces it.
say "the Gateway API's conformance suite"
TERMINATOR_BINARY=${TERMINATOR_BINARY:-${CARGO_TARGET_DIR:-target}/debug/tls-terminator} scripts/conformance.sh

# The same workspace-wide build, so nothing is compiled again.
say "the QAT tests, on libqat 26.08"
QAT_MODEL_LIBQAT=26.08 cargo test --workspace --locked --test '*qat*'

# Still the whole workspace, so only what depends on OpenSSL is compiled again.
say "other providers and FIPS mode, on the system's OpenSSL"
cargo test --workspace --locked --no-default-features --test providers

say "the committed bindings match qatlib's headers"
scripts/bindings.sh --check

say "the kernels run in constant time"
scripts/constant-time.sh
