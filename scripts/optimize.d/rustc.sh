#!/bin/bash
# Cargo's RUSTC_WRAPPER for scripts/optimize.sh: adds the flags of $STAGE for the crates in $GUIDED_CRATES.
set -euo pipefail

if [[ " $GUIDED_CRATES " != *" ${CARGO_PKG_NAME:-none} "* || ${CARGO_CRATE_NAME:-} == build_script_* ]]; then
    exec "$@"
elif [[ $STAGE == optimized ]]; then
    exec "$@" -Cprofile-use="$PROFILE_DATA"
elif [[ ${CARGO_BIN_NAME:-} ]]; then
    # The counters are in place by now, so optimizing the whole program would only cost minutes.
    exec "$@" -Cprofile-generate -Copt-level=0 -Clink-arg=-lgcov
else
    exec "$@" -Cprofile-generate
fi
