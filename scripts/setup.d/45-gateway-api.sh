#!/bin/bash
# The Gateway API's standard CRDs, as $TOOLS/gateway-api/VERSION, and its conformance suite and echo server.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

gateway_api=$TOOLS/gateway-api
module=$REPO/tests/conformance
mkdir -p "$gateway_api"

# copy_crds VERSION CHECKSUM
copy_crds() {
    local cache complaint
    [[ -d $gateway_api/$1 ]] && return 0
    say "fetching the CRDs of Gateway API $1"
    cache=$(go env GOMODCACHE)
    # Go unpacks a module that it is too old to compile, and then fails. Only the YAML is needed, so the checksum decides.
    complaint=$(cd / && GOTOOLCHAIN=local go mod download "sigs.k8s.io/gateway-api@v$1" 2>&1) || true
    [[ $(cat "$cache/cache/download/sigs.k8s.io/gateway-api/@v/v$1.ziphash") == "$2" ]] ||
        die "Gateway API $1 is missing, or has another checksum than $2: $complaint"
    rm -rf "$gateway_api/$1.partial"
    cp -r --no-preserve=mode "$cache/sigs.k8s.io/gateway-api@v$1/config/crd/standard" "$gateway_api/$1.partial"
    mv "$gateway_api/$1.partial" "$gateway_api/$1"
}

copy_crds 1.6.3 h1:lKpJa5bGlraC/QeACvCpsHLdmO6y0iKfzVl6gzaFEYc=
copy_crds 1.7.1 h1:x+WlsLk2TOmma3KpSeZqqkGXgxLsgD4CWiEiRFdIXS0=

sources=$(cat "$module"/{go.*,*.go} | sha256sum)
if [[ $sources != "$(cat "$gateway_api/built" 2>/dev/null)" ]]; then
    say "building the conformance suite"
    # Both programs mostly wait, so only the compiler's time matters. The standard library is shared with other builds.
    quickly=(-buildvcs=false '-gcflags=all=-N -l -dwarf=false' -gcflags=std= '-ldflags=-s -w')
    export CGO_ENABLED=0 GOGC=400
    go build -C "$module" "${quickly[@]}" -o "$gateway_api/echo-basic" sigs.k8s.io/gateway-api/conformance/echo-basic
    go test -C "$module" "${quickly[@]}" -c -vet=off -o "$gateway_api/conformance"
    # Here, since with any other flags it would compile everything again.
    go vet -C "$module" "${quickly[@]}"
    echo "$sources" >"$gateway_api/built"
fi
