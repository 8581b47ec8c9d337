#!/bin/bash
# What scripts/node.sh needs beyond Kubernetes itself: a container runtime, its network, and two small images.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

have jq || apt_install jq
apt_install libedit2 libgmp10 libjansson4 libmnl0

node=$TOOLS/node
# Unpacked, not installed: the packages would start containerd, and give the host a firewall service.
unpack_debs bookworm "$node/root" busybox-static containerd containernetworking-plugins \
    nftables libnftables1 libnftnl11 iptables libxtables12 libnetfilter-conntrack3 libnfnetlink0

# wrap NAME PROGRAM [ARGUMENT]
wrap() {
    local libraries
    libraries=$node/root/usr/lib/$(uname -m)-linux-gnu
    cat >"$node/bin/.$1" <<WRAPPER
#!/bin/sh
LD_LIBRARY_PATH="$libraries" XTABLES_LIBDIR="$libraries/xtables" exec "$node/root/usr/sbin/$2" ${3:-} "\$@"
WRAPPER
    chmod +x "$node/bin/.$1"
    mv "$node/bin/.$1" "$node/bin/$1"
}

mkdir -p "$node/bin" "$node/images"
wrap nft nft
wrap iptables xtables-nft-multi iptables
wrap ip6tables xtables-nft-multi ip6tables

# archive NAME PROGRAM ARGUMENT...: an image that holds one static program.
archive() {
    local name=$1 program=$2 container entrypoint
    shift 2
    [[ $node/images/$name.tar -nt $program ]] && return 0
    say "making the image $name"
    entrypoint=$(jq -cn '$ARGS.positional' --args -- "/${program##*/}" "$@")
    container=$(buildah from scratch)
    buildah copy --quiet "$container" "$program" /
    buildah config --entrypoint "$entrypoint" "$container"
    rm -f "$node/$name.partial"
    buildah commit --quiet --rm "$container" "docker-archive:$node/$name.partial:localhost/$name:latest" >/dev/null
    mv "$node/$name.partial" "$node/images/$name.tar"
}

# It ignores any arguments that a manifest adds.
archive sleeper "$node/root/bin/busybox" sh -c 'trap exit TERM; /busybox sleep inf & wait' sleeper
archive echo "$TOOLS/gateway-api/echo-basic"
