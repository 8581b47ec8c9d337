#!/bin/bash
# What the sidecar's tests run: an ACME authority, stunnel, three databases, and a peer on go-spiffe.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

# Debian 12's Pebble has neither renewal information nor profiles.
unpack_debs forky "$TOOLS/pebble" pebble
for program in pebble pebble-challtestsrv; do link_tool "$TOOLS/pebble/usr/bin/$program"; done

apt_install stunnel4

# Debian's packages would start these as services, and its psql is too old for direct TLS.
databases=$TOOLS/databases
if [[ ! -e $databases/installed ]]; then
    say "installing PostgreSQL, Redis and Mosquitto from conda-forge"
    rm -rf "$databases"
    micromamba create --quiet --yes --prefix "$databases" --override-channels --channel conda-forge \
        'postgresql>=17' redis-server mosquitto >/dev/null
    touch "$databases/installed"
fi
for program in initdb postgres psql redis-server redis-cli mosquitto_pub mosquitto_sub; do
    link_tool "$databases/bin/$program"
done
link_tool "$databases/sbin/mosquitto"

(cd "$REPO/tests/sidecar/spiffe-peer" && go build -buildvcs=false -o "$TOOLS/bin/spiffe-peer" .)
