#!/bin/bash
# Builds target/optimized/tls-terminator: builds it instrumented, runs a mixed workload, and builds it again with
# that profile, for OpenSSL and for the Rust code. docs/install.md says what is left out, and why.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

# The crates that get the profile. None of them does arithmetic on a secret.
export GUIDED_CRATES='tls-terminator bytes h2 http httparse hyper tokio'
# Functions of the others that are compiled into those, and ours that handle traffic keys.
readonly UNGUIDED='qat_crypto|aws_lc|subtle|zeroize|base64|tls(\.\.|[0-9]+)(files|record(\.\.|4)keys)|catch_secret|log_key'

(($# == 0)) || die "usage: scripts/optimize.sh"
steps=$REPO/scripts/optimize.d
output=$(realpath -m "${CARGO_TARGET_DIR:-target}/optimized")
work=$output/work
built=$work/cargo/release/tls-terminator

# A profile's format changes with LLVM, so the tool must be of the compiler's own version.
find_profdata() {
    local bundled version
    bundled=$(rustc --print target-libdir)/../bin/llvm-profdata
    version=$(rustc -vV | sed -nE 's/^LLVM version: ([0-9]+).*/\1/p')
    if [[ ! -x $bundled ]] && ! have "llvm-profdata-$version"; then
        { have rustup && rustup component add llvm-tools >&2; } || apt_install "llvm-$version"
    fi
    if [[ -x $bundled ]]; then echo "$bundled"; else echo "llvm-profdata-$version"; fi
}

# build STAGE: what is not guided is compiled once, and kept between stages and runs.
build() (
    say "building tls-terminator, $1"
    export STAGE=$1 RUSTC_WRAPPER=$steps/rustc.sh PROFILE_DATA=$work/rust.profdata CARGO_TARGET_DIR=$work/cargo
    export TLS_TERMINATOR_BUILD=$1
    # The linker finds only archives there. Were they declared static, Cargo would keep the first stage's.
    export OPENSSL_NO_VENDOR=1 OPENSSL_STATIC=0
    export OPENSSL_LIB_DIR=$work/openssl/lib OPENSSL_INCLUDE_DIR=$work/openssl/source/include
    for crate in $GUIDED_CRATES; do cargo clean --quiet --release --package "$crate"; done
    cargo build --release --locked --package tls-terminator --features constant-time-check
)

for tool in gcc make perl curl openssl valgrind; do have "$tool" || apt_install "$tool"; done
profdata=$(find_profdata)

"$steps/openssl.sh" instrumented "$work/openssl"
build instrumented

say "training"
rm -rf "$work/profiles"
LLVM_PROFILE_FILE=$work/profiles/%m.profraw "$steps/train.sh" "$built"
"$profdata" merge --no-function="$UNGUIDED" --output "$work/rust.profdata" "$work"/profiles/*.profraw

"$steps/openssl.sh" guided "$work/openssl"
build optimized

say "checking that its kernels run in constant time"
scripts/constant-time.sh "$built"
install "$built" "$output/tls-terminator"
say "built $output/tls-terminator"
