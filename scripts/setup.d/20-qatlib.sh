#!/bin/bash
# The two versions of qatlib that the tests run on, as $TOOLS/qatlib/VERSION/usr/{lib,include}.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

packages=(libqat4 libqat-dev libusdm0 libusdm-dev)

host_has_24_02() {
    local package
    for package in "${packages[@]}"; do
        is_installed "$package" && [[ $(dpkg-query -W -f '${Version}' "$package") == 24.02* ]] || return 1
    done
}

if [[ ! -e $TOOLS/qatlib/24.02 ]] && host_has_24_02; then
    mkdir -p "$TOOLS/qatlib"
    ln -s / "$TOOLS/qatlib/24.02"
fi
unpack_debs trixie "$TOOLS/qatlib/24.02" "${packages[@]}"
unpack_debs forky "$TOOLS/qatlib/26.08" "${packages[@]}"
# qatmgr, which hands out the virtual functions on a host, must be of the library's own version.
unpack_debs trixie "$TOOLS/qatlib/24.02-service" qatlib-service
unpack_debs forky "$TOOLS/qatlib/26.08-service" qatlib-service
