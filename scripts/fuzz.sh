#!/bin/bash
# usage: scripts/fuzz.sh [--asan] [SECONDS [TARGET...]]
# Runs each fuzz target, or those named, for 600 seconds or as many as given. It stops at the first finding.
# --asan builds the Rust code with AddressSanitizer, which also sees C's allocations, copies and leaks.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

readonly FUZZ=$REPO/.ci/fuzz

sanitizer=none
if [[ ${1:-} == --asan ]]; then
    sanitizer=address
    shift
fi
seconds=${1:-600}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "usage: scripts/fuzz.sh [--asan] [SECONDS [TARGET...]]"
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(basename -s .rs "$FUZZ"/targets/*.rs)
for target in "${targets[@]}"; do
    [[ -f $FUZZ/targets/$target.rs ]] || die "there is no target $target in $FUZZ/targets"
done

have c++ || apt_install g++
for tool in make perl; do have "$tool" || apt_install "$tool"; done
have cargo-fuzz || cargo install --debug --locked --version 0.13.2 --root "$TOOLS" cargo-fuzz

# A stable compiler ships the sanitizer, but offers its flag only with this.
[[ $sanitizer == none ]] || export RUSTC_BOOTSTRAP=1

work=${CARGO_TARGET_DIR:-$FUZZ/target}/fuzzing
for target in "${targets[@]}"; do
    say "fuzzing $target for $seconds s"
    corpus=$work/corpus/$target
    mkdir -p "$corpus"
    # Overflow checks and debug assertions are on.
    FUZZ_SEEDS=$corpus cargo fuzz run --fuzz-dir "$FUZZ" --sanitizer "$sanitizer" --codegen-units 16 \
        "$target" "$corpus" -- -max_total_time="$seconds" -max_len=5000 -timeout=60 -entropic_scale_per_exec_time=1 \
        -print_final_stats=1 -artifact_prefix="$work/$target-" ||
        die "$target failed; libFuzzer leaves the input of a finding in $work"
done
