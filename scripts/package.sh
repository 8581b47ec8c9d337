#!/bin/bash
# Makes a .deb of the optimized build, or of another binary, and prints its path.
# DEBFULLNAME and DEBEMAIL name the maintainer.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

[[ $# -le 2 && ${1:-} != -* ]] || die "usage: $0 [BINARY [OUTPUT_DIRECTORY]]"
target=${CARGO_TARGET_DIR:-$REPO/target}
binary=${1:-$target/optimized/tls-terminator}
output=${2:-$target/debian}
[[ -f $binary && -x $binary ]] || die "$binary is not a program: run scripts/optimize.sh, or name another binary"
have dpkg-shlibdeps || die "dpkg-shlibdeps is missing: install dpkg-dev"

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/tls-terminator
program=$root/usr/bin/tls-terminator
documents=$root/usr/share/doc/tls-terminator
units=$root/usr/lib/systemd/system

install -D --strip "$binary" "$program"
"$program" manual "$root/usr/share"
gzip -9n "$root"/usr/share/man/man1/*
install -Dm644 -t "$units" "$REPO"/deploy/systemd/tls-terminator.{service,socket}
sed -i 's|/usr/local/bin/|/usr/bin/|' "$units/tls-terminator.service"
install -Dm644 "$REPO/deploy/systemd/tls-terminator.sysusers" "$root/usr/lib/sysusers.d/tls-terminator.conf"
install -Dm644 -t "$root/etc/tls-terminator" "$REPO/deploy/debian/config.toml"
install -Dm644 -t "$documents" "$REPO"/docs/* "$REPO/deploy/systemd/qat.conf"
cat "$REPO"/LICENSE-{MIT,APACHE} "$REPO/crates/qat-sys/LICENSE-INTEL" >"$documents/copyright"

# A pre-release must sort before its release.
version=$("$program" --version | awk 'NR == 1 { sub("-", "~", $2); print $2 }')
architecture=$(dpkg --print-architecture)
install -D -t "$root/DEBIAN" "$REPO"/deploy/debian/{postinst,prerm}
# dpkg-shlibdeps insists on this file, and reads nothing from it.
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O "$program")
size=$(du -sk "$root" | cut -f1)

echo /etc/tls-terminator/config.toml >"$root/DEBIAN/conffiles"
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
cat >"$root/DEBIAN/control" <<CONTROL
Package: tls-terminator
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-tls-terminator maintainers} <${DEBEMAIL:-root@localhost}>
Installed-Size: $size
Depends: ${libraries#shlibs:Depends=}, systemd | systemd-standalone-sysusers | systemd-sysusers
Recommends: ca-certificates
Suggests: libqat4
Section: net
Priority: optional
Description: TLS terminator that batches or offloads handshake math
 Terminates TLS and proxies TCP or HTTP to upstreams. The public-key math of
 handshakes runs on Intel QuickAssist, in SIMD lanes or in software.
CONTROL

mkdir -p "$output"
package=$output/tls-terminator_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
