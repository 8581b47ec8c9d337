#!/bin/bash
# usage: scripts/constant-time.sh [OPTIMIZED_BINARY]
# Checks, on the release build or in that very binary, that no secret steers a branch or an address in the kernels.
# Valgrind treats the secrets as uninitialised. Then this CPU's own kernels are timed, on fixed secrets against
# random ones. docs/kernels.md says what that covers.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

readonly LEAK_STATUS=99

if [[ $(uname -m) != x86_64 ]]; then
    say "there is no kernel for $(uname -m), so there is nothing to check"
    exit 0
fi
have valgrind || die "valgrind is missing; run scripts/test.sh, which installs it"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if (($#)); then
    # The optimized binary runs the check when it is called by this name.
    program=$work/constant-time-check
    ln -s "$(realpath "$1")" "$program"
else
    # The kernels take little from OpenSSL, so the system's serves, and saves compiling it once more.
    # Built alone, it has the very dependencies of scripts/provider.sh.
    cargo build --release --locked --package constant-time-check --features audit
    program=${CARGO_TARGET_DIR:-target}/release/constant-time-check
fi

make_key() {
    openssl genpkey -algorithm RSA -pkeyopt "rsa_keygen_bits:$1" -pkeyopt "rsa_keygen_pubexp:$2" \
        -out "$work/$1-$2.pem" 2>"$work/log" || die "cannot make a key: $(tail -n 3 "$work/log")"
}
make_key 2048 3
for bits in 2048 3072 4096; do make_key "$bits" 65537; done

under_valgrind() { valgrind --quiet --error-exitcode="$LEAK_STATUS" "$program" "$@"; }

# expect_leak MODE REPORT: a check that misses a planted leak proves nothing.
expect_leak() {
    local status=0
    under_valgrind "$1" "$work/2048-3.pem" >"$work/log" 2>&1 || status=$?
    if ((status != LEAK_STATUS)) || ! grep -q "$2" "$work/log"; then
        cat "$work/log" >&2
        die "Valgrind missed the planted $1"
    fi
    say "Valgrind reports the planted $1"
}

expect_no_leak() {
    under_valgrind "$@" | tee "$work/log" || die "a kernel leaks a secret or is wrong; see above"
    if grep -qw avx2 /proc/cpuinfo && grep -qw fma /proc/cpuinfo; then
        grep -q avx2-fma "$work/log" || die "this Valgrind hides AVX2 or FMA, so that kernel went unchecked"
    fi
}

expect_no_leak kernels "$work"/*.pem
expect_no_leak curves
expect_leak leak-branch "Conditional jump or move depends on uninitialised"
expect_leak leak-address "Use of uninitialised value"
expect_leak curves-leak-branch "Conditional jump or move depends on uninitialised"

say "timing this CPU's kernels"
"$program" timing || die "a kernel's time depends on its secret; see above"
say "timing them with a planted leak"
"$program" timing-leak || die "the timing test missed its planted leak"
