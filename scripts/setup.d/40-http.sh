#!/bin/bash
# The clients, servers and conformance suite that the HTTP tests run.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

apt_install apache2-utils chromium gzip nghttp2-client

[[ -x $TOOLS/bin/h2spec ]] || {
    say "building h2spec"
    GOBIN=$TOOLS/bin go install github.com/summerwind/h2spec/cmd/h2spec@v2.2.1+incompatible
}

# Go's cache makes this quick when nothing has changed.
(cd "$REPO/tests/http/peer" && go build -buildvcs=false -o "$TOOLS/bin/http-peer" .)
