#!/bin/bash
# Clients on other TLS libraries: Java, Node and GnuTLS.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

have javac || apt_install default-jdk-headless
have node || apt_install nodejs
have gnutls-cli || apt_install gnutls-bin
