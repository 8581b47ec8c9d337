#!/bin/bash
# soak.sh [SECONDS [traffic|acme|controller]...]: the soaks, one after another, for 10 minutes each by default.
#   traffic     mixed traffic, reloads, upstream deaths and device faults
#   acme        renewals at Pebble, by two replicas of which one keeps being killed
#   controller  Ingresses, routes and listeners that come and go on a real API server; needs root
# Each fails on a wrong byte, a failed client, or a leak. The test script runs their short forms.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$REPO"

usage="usage: scripts/soak.sh [SECONDS [traffic|acme|controller]...]"
declare -A tests=([traffic]="soak endurance::" [acme]="sidecar acme::soak::" [controller]="gateway soak::")
export SOAK_SECONDS=${1:-600}
[[ $SOAK_SECONDS =~ ^[0-9]+$ ]] || die "$usage"
soaks=("${@:2}")
((${#soaks[@]})) || soaks=(traffic acme controller)
for soak in "${soaks[@]}"; do
    [[ $soak && ${tests[$soak]:-} ]] || die "$usage"
done

for soak in "${soaks[@]}"; do
    say "the $soak soak, for $SOAK_SECONDS seconds"
    read -r suite filter <<<"${tests[$soak]}"
    cargo test --workspace --locked --test "$suite" -- "$filter" --nocapture
done
