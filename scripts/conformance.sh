#!/bin/bash
# Runs the Gateway API's conformance suite against the chart and the image, on a node from scripts/node.sh.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

usage() {
    die "usage: $0 [--core] [--keep DIRECTORY] [TEST...] [-- SUITE_FLAG...]
  --core            run only the core tests
  --keep DIRECTORY  use the node there, starting it if need be, and leave it running
  TEST              run only this test, such as HTTPRouteMatching
TERMINATOR_BINARY names a binary to test in place of a debug build."
}

node=''
owner=()
names=''
levels='core|extended'
flags=()
while (($#)); do
    case $1 in
    --core)
        levels=core
        flags+=('--supported-features=Gateway,ReferenceGrant,HTTPRoute,GRPCRoute,TLSRoute')
        ;;
    --keep)
        (($# > 1)) || usage
        node=$(realpath --canonicalize-missing "$2")
        shift
        ;;
    --)
        flags+=("${@:2}")
        break
        ;;
    -*) usage ;;
    *) names+=${names:+|}$1 ;;
    esac
    shift
done
((EUID == 0)) || die "the suite's node needs root"

cd "$REPO"
report=$REPO/target/conformance-report.yaml
log=$REPO/target/conformance.log
controller_log=$REPO/target/conformance-controller.log
release=(--namespace tls-terminator)

on_node() { scripts/node.sh exec "$node" "$@"; }

set_up() {
    local step
    for step in 00-base 05-kubernetes 10-trixie 35-go 41-image 45-gateway-api 46-node; do
        bash "scripts/setup.d/$step.sh" || die "set-up failed in scripts/setup.d/$step.sh"
    done
}

start_node() {
    say "starting a node"
    scripts/node.sh start "$node" "${owner[@]}"
    # No registry is used. The suite waits for CoreDNS, but only its UDP tests talk to it.
    scripts/node.sh ctr "$node" images tag localhost/echo:latest \
        registry.k8s.io/gateway-api/echo-basic:{v1.5.1,v1.6.0-dev.2,v1.6.0-dev.3} >/dev/null
    scripts/node.sh ctr "$node" images tag localhost/sleeper:latest registry.k8s.io/coredns/coredns:v1.12.2 >/dev/null
    on_node kubectl apply --server-side --filename "$TOOLS/gateway-api/1.6.3" >/dev/null
    on_node kubectl wait customresourcedefinitions --all --for=condition=Established >/dev/null
}

# The suite makes new certificates at each start, and its servers read theirs only once.
forget_certificates() {
    local namespace
    for namespace in gateway-conformance-{infra,app-backend}; do
        on_node kubectl --namespace "$namespace" delete secrets --all >/dev/null
        on_node kubectl --namespace "$namespace" get pods --output json |
            jq '.items |= map(select(any(.spec.volumes[]; .secret)))' >"$node/stale.json"
        jq -e '.items == []' "$node/stale.json" >/dev/null || on_node kubectl delete --filename "$node/stale.json" >/dev/null
    done
}

install_chart() {
    say "installing the chart, with $binary"
    scripts/node.sh load "$node" "$binary"
    # A node that was kept has the last binary's pods, and the features which that one claimed.
    on_node kubectl "${release[@]}" delete deployments,gatewayclasses --all --cascade=foreground --timeout=120s >/dev/null
    on_node helm upgrade --install tls-terminator deploy/helm/tls-terminator "${release[@]}" --create-namespace \
        --values tests/conformance/values.yaml >/dev/null
    on_node kubectl "${release[@]}" rollout status deployment/tls-terminator --timeout=120s >/dev/null
    on_node kubectl wait gatewayclass/tls-terminator --for=condition=Accepted --timeout=120s >/dev/null
}

save_controller_log() {
    on_node kubectl "${release[@]}" logs --selector app.kubernetes.io/name=tls-terminator --prefix --tail=-1 \
        >"$controller_log" || true
    say "the controller's log is $controller_log"
}

run_suite() {
    say "running the suite; its log is $log"
    # A test mostly waits, so more run at once than there are cores.
    on_node "$TOOLS/gateway-api/conformance" -test.v -test.parallel=8 -test.timeout=1h \
        -test.run="TestConformance${names:+/^($names)\$}" --gateway-class=tls-terminator \
        --conformance-profiles=GATEWAY-HTTP,GATEWAY-GRPC,GATEWAY-TLS --cleanup-base-resources=false \
        --usable-address=10.98.0.77 --unusable-address=198.51.100.1 --report-output="$report" \
        --organization=tls-terminator --project=tls-terminator --version="$version" \
        --url=unpublished --contact=unpublished "${flags[@]}" >"$log" 2>&1
}

# The suite itself passes however few features are claimed, and whatever it is told to skip.
check_counts() {
    local counts profile level least passed skipped
    counts=$(awk '
        $NF ~ /^(core|extended):$/ { level = substr($NF, 1, length($NF) - 1) }
        $1 == "Passed:" || $1 == "Skipped:" { count[level] = count[level] " " $2 }
        $1 == "name:" { for (level in count) print $2, level count[level]; delete count }' "$report")
    while read -r profile level least; do
        read -r _ _ passed skipped < <(grep "^$profile $level " <<<"$counts") || die "$report lacks $profile $level"
        say "$profile $level: $passed passed, $skipped skipped"
        ((passed >= least && skipped == 0)) || die "at least $least must pass, and none be skipped; see $report"
    done < <(grep -wE "$levels" tests/conformance/least-passed.txt)
}

set_up
binary=${TERMINATOR_BINARY:-}
if [[ ! $binary ]]; then
    cargo build --workspace --locked
    binary=${CARGO_TARGET_DIR:-target}/debug/tls-terminator
fi
[[ -f $binary && -x $binary ]] || die "TERMINATOR_BINARY: $binary is not a program"
version=$("$binary" --version | awk 'NR == 1 { print $2 }')
mkdir -p target
rm -f "$report" "$log"

if [[ ! $node ]]; then
    node=$(mktemp --dry-run --tmpdir conformance.XXXXXX)
    owner=($$)
fi
if [[ -e $node/ready ]]; then forget_certificates; else start_node; fi

trap save_controller_log EXIT
install_chart
if ! run_suite; then
    grep -E '^ *--- FAIL' "$log" >&2 || tail "$log" >&2
    die "the suite failed; see $log"
fi
passed=$(grep -cE '^    --- PASS' "$log") || die "no test ran; see $log"
for name in ${names//|/ }; do
    grep -qE "^    --- PASS: TestConformance/$name " "$log" || die "$name is not a test, or needs a feature that is not claimed"
done
[[ $names ]] || check_counts
say "$passed tests passed; the report is $report"
