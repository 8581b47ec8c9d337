#!/bin/bash
# Makes a .deb of the optimized build, or of another binary, and prints its path.
# With --module, it makes the separate one of the OpenSSL provider that scripts/provider.sh builds.
# DEBFULLNAME and DEBEMAIL name the maintainer.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

target=${CARGO_TARGET_DIR:-$REPO/target}
name=tls-terminator usual=$target/optimized/tls-terminator
if [[ ${1:-} == --module ]]; then
    name=openssl-provider-qatcrypto usual=$target/provider/qatcrypto.so
    shift
fi
[[ $# -le 2 && ${1:-} != -* ]] || die "usage: $0 [--module] [BINARY [OUTPUT_DIRECTORY]]"
binary=${1:-$usual}
output=${2:-$target/debian}
have dpkg-shlibdeps || die "dpkg-shlibdeps is missing: install dpkg-dev"

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/$name
documents=$root/usr/share/doc/$name

# Each of these fills the root, and sets installed, version, needs and about.
lay_out_program() {
    [[ -f $binary && -x $binary ]] || die "$binary is not a program: run scripts/optimize.sh, or name another binary"
    local units=$root/usr/lib/systemd/system
    installed=$root/usr/bin/tls-terminator
    install -D --strip "$binary" "$installed"
    "$installed" manual "$root/usr/share"
    gzip -9n "$root"/usr/share/man/man1/*
    install -Dm644 -t "$units" "$REPO"/deploy/systemd/tls-terminator.{service,socket}
    sed -i 's|/usr/local/bin/|/usr/bin/|' "$units/tls-terminator.service"
    install -Dm644 "$REPO/deploy/systemd/tls-terminator.sysusers" "$root/usr/lib/sysusers.d/tls-terminator.conf"
    install -Dm644 -t "$root/etc/tls-terminator" "$REPO/deploy/debian/config.toml"
    install -Dm644 -t "$documents" "$REPO/deploy/systemd/qat.conf"
    cp -R --no-preserve=mode "$REPO"/docs/. "$documents"
    install -D -t "$root/DEBIAN" "$REPO"/deploy/debian/{postinst,prerm}
    version=$("$installed" --version | awk 'NR == 1 { print $2 }')
    needs=", systemd | systemd-standalone-sysusers | systemd-sysusers"
    about="Recommends: ca-certificates
Section: net
Description: TLS terminator that batches or offloads handshake math
 Terminates TLS and proxies TCP or HTTP to upstreams. The public-key math of
 handshakes runs on Intel QuickAssist, in SIMD lanes or in software."
}

lay_out_module() {
    grep -qs OSSL_provider_init "$binary" || die "$binary is not a provider module: run scripts/provider.sh"
    installed=$root/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)/ossl-modules/qatcrypto.so
    install -Dm644 --strip "$binary" "$installed"
    install -Dm644 -t "$root/etc/ssl" "$REPO/deploy/debian/qatcrypto.cnf"
    install -Dm644 -t "$documents" "$REPO"/docs/{module,qat}.md
    version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$REPO/Cargo.toml")
    needs=
    about="Section: libs
Description: OpenSSL provider that batches or offloads handshake math
 Runs RSA, ECDSA and elliptic-curve key exchange on Intel QuickAssist or in SIMD
 lanes, for programs that use OpenSSL's async mode, such as HAProxy. It is not
 loaded until a program's OpenSSL configuration asks for it."
}

if [[ $name == tls-terminator ]]; then lay_out_program; else lay_out_module; fi
cat "$REPO"/LICENSE-{MIT,APACHE} "$REPO/crates/qat-sys/LICENSE-INTEL" >"$documents/copyright"

# A pre-release must sort before its release.
version=${version/-/"~"}
architecture=$(dpkg --print-architecture)
mkdir -p "$root/DEBIAN"
# dpkg-shlibdeps insists on this file, and reads nothing from it.
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps --warnings=0 -O "$installed")
size=$(du -sk "$root" | cut -f1)

(cd "$root" && find etc -type f -printf '/%p\n' >DEBIAN/conffiles)
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
cat >"$root/DEBIAN/control" <<CONTROL
Package: $name
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-tls-terminator maintainers} <${DEBEMAIL:-root@localhost}>
Installed-Size: $size
Depends: ${libraries#shlibs:Depends=}$needs
Suggests: libqat4
Priority: optional
$about
CONTROL

mkdir -p "$output"
package=$output/${name}_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
