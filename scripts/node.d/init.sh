#!/bin/bash
# The first process of a test node. scripts/node.sh starts it in new user, mount, network, PID, UTS and IPC namespaces.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"
(($$ == 1)) || die "run scripts/node.sh instead"

directory=$1
here=$REPO/scripts/node.d
state=/run/node
address=192.0.2.1
services=10.96.0.0/16
pods=10.244.0.0/16
export PATH=$TOOLS/node/bin:$TOOLS/node/root/usr/bin:$TOOLS/kubernetes/bin:$PATH
export HOME=$state TMPDIR=$state KUBECONFIG=$directory/kubeconfig
# The network has no way out.
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

# The kubelet would otherwise set the host's panic and overcommit sysctls, and make cgroups.
protect_host() {
    local path
    for path in "$directory" /proc/sys /proc/sys/net; do mount --bind "$path" "$path"; done
    for path in / /proc/sys $(findmnt --submounts --list --noheadings --output TARGET /sys); do
        mount -o remount,bind,ro "$path"
    done
    [[ ! -w /proc/sys/kernel/panic && ! -w /sys/fs/cgroup ]] || die "the host's settings are still writable"
    for path in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs "$path"; done
    mount --make-rshared /
    mkdir "$state"
    cd "$state"
}

make_network() {
    hostname node
    ip link set lo up
    ip address add "$address/32" dev lo
    # kube-proxy rewrites only what has a route: cluster IPs, and the addresses that balancer.sh hands out.
    ip route add 10.96.0.0/14 dev lo src "$address"
    echo 1 >/proc/sys/net/ipv4/ip_forward
    nft --file "$here/unserved.nft"
}

# Every component is the administrator. Pods have their ServiceAccounts.
make_credentials() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,1,system:masters" >tokens.csv
    openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 -subj /CN=kubernetes \
        -addext "subjectAltName=IP:$address,IP:10.96.0.1" -keyout api.key -out "$directory/api.crt"
    jq -n --arg server "https://$address:6443" --arg ca "$directory/api.crt" --arg token "$token" '{
        apiVersion: "v1", kind: "Config", "current-context": "node",
        clusters: [{name: "node", cluster: {server: $server, "certificate-authority": $ca}}],
        users: [{name: "admin", user: {token: $token}}],
        contexts: [{name: "node", context: {cluster: "node", user: "admin"}}]
    }' >"$KUBECONFIG"
    printf 'cacert = "%s"\noauth2-bearer = "%s"\n' "$directory/api.crt" "$token" >curl.conf
}

daemon() { "$@" >"$directory/$(basename "$1" .sh).log" 2>&1 & }

api() { curl --config curl.conf --silent --fail --max-time 10 "https://$address:6443$1"; }

# await WHAT COMMAND...
await() {
    local what=$1 deadline=$((SECONDS + 180))
    shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "waited in vain for $what"
        sleep 0.3
    done
}

start_control_plane() {
    daemon etcd --data-dir=etcd --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 \
        --listen-peer-urls=http://127.0.0.1:2380
    # etcd 3.4 cannot serve streaming lists.
    daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --feature-gates=WatchList=false \
        --advertise-address="$address" --service-cluster-ip-range="$services" --kubelet-preferred-address-types=InternalIP \
        --tls-cert-file="$directory/api.crt" --tls-private-key-file=api.key \
        --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc \
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
    await "the API server" api /readyz
    local alone=(--kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400)
    daemon kube-controller-manager "${alone[@]}" --root-ca-file="$directory/api.crt" \
        --service-account-private-key-file=accounts.key --flex-volume-plugin-dir="$state/volumes"
    daemon kube-scheduler "${alone[@]}"
}

start_runtime() {
    local image
    ln -s "$TOOLS/node/root/usr/lib/cni" plugins
    install -D -t networks "$here/pods.conflist"
    daemon containerd --config "$here/containerd.toml"
    await containerd test -S /run/containerd/containerd.sock
    for image in "$TOOLS"/node/images/*.tar; do ctr --namespace k8s.io images import "$image"; done
}

is_node_ready() { api /api/v1/nodes/node | jq -e '.spec.taints == null and any(.status.conditions[]; .type == "Ready" and .status == "True")'; }

start_node() {
    daemon kubelet --config="$here/kubelet.yaml" --kubeconfig="$KUBECONFIG" --node-ip="$address"
    await "a ready node" is_node_ready
    # The zeros leave the host's connection tracking alone.
    daemon kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=nftables --cluster-cidr="$pods" --oom-score-adj=0 \
        --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
    daemon "$here/balancer.sh" "https://$address:6443"
    await "the default ServiceAccount" api /api/v1/namespaces/default/serviceaccounts/default
    await kube-proxy curl --config curl.conf --fail --max-time 1 https://10.96.0.1/readyz
}

protect_host
make_network
make_credentials
start_runtime
start_control_plane
start_node
touch "$directory/ready"
# As the first process, this also reaps the containers' orphans.
wait
