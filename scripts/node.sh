#!/bin/bash
# A one-node Kubernetes cluster for tests. It lives in namespaces of its own, and leaves the host as it was.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

usage() {
    die "usage: $0 COMMAND DIRECTORY ...
  start DIRECTORY [PID]      start a node that keeps its logs in the new DIRECTORY; it stops when process PID ends
  load DIRECTORY BINARY      build deploy/Dockerfile around BINARY, as the image that the chart names
  exec DIRECTORY COMMAND...  run COMMAND in the node's network, where kubectl and helm reach the cluster
  ctr DIRECTORY ARGUMENT...  run containerd's client
  stop DIRECTORY             stop the node, and delete DIRECTORY"
}

(($# >= 2)) || usage
((EUID == 0)) || die "a node needs root"
command=$1
directory=$(realpath --canonicalize-missing "$2")
shift 2

# Runs the node until its owner ends or its `wanted` file goes. The kernel ends every process in it with its first.
supervise() {
    local owner=${1:-$$} keeper
    # shellcheck disable=SC2016 # the inner shell expands these
    unshare --user sh -c 'until grep -q . /proc/self/uid_map; do sleep 0.05; done; exec "$@"' sh \
        setpriv --pdeathsig KILL unshare --mount --net --pid --uts --ipc --fork --kill-child --mount-proc \
        "$REPO/scripts/node.d/init.sh" "$directory" &
    keeper=$!
    while [[ /proc/$keeper/ns/user -ef /proc/$$/ns/user ]]; do sleep 0.05; done
    # The users are the host's, so images need no shifting; their capabilities count only inside.
    echo '0 0 65536' >"/proc/$keeper/gid_map"
    echo '0 0 65536' >"/proc/$keeper/uid_map"
    echo "$keeper" >"$directory/pid"
    while [[ -e $directory/wanted && -e /proc/$owner ]]; do
        # The logs of a node that ended by itself stay, to say why.
        [[ -e /proc/$keeper ]] || return 1
        sleep 0.5
    done
    kill -KILL "$keeper"
    wait "$keeper" || true
    rm -rf "$directory"
}

start() {
    local supervisor path
    [[ -e $TOOLS/node/images/echo.tar ]] || die "the node's tools are missing: run scripts/setup.sh"
    for path in "$directory" "$REPO" "$TOOLS"; do
        [[ ! $path =~ ^/(run|var/lib|var/log)/ ]] || die "a node has its own ${BASH_REMATCH[0]}, and would not see $path"
    done
    mkdir --mode=700 "$directory"
    touch "$directory/wanted"
    setsid "$0" supervise "$directory" "$@" </dev/null >"$directory/init.log" 2>&1 &
    supervisor=$!
    until [[ -e $directory/ready ]]; do
        if [[ ! -e /proc/$supervisor ]]; then
            tail --lines=15 "$directory"/*.log >&2
            die "the node did not start; its logs are in $directory"
        fi
        sleep 0.2
    done
}

is_running() { [[ -e $directory/pid ]] && grep -qsF "$directory" "/proc/$(<"$directory/pid")/cmdline"; }

stop() {
    [[ -e $directory/wanted ]] || die "there is no node in $directory"
    if is_running; then
        rm "$directory/wanted"
        timeout 60 sh -c "while [ -e \"\$0\" ]; do sleep 0.2; done" "$directory" || die "the node did not stop"
    else
        rm -rf "$directory"
    fi
}

# enter NSENTER_ARGUMENT...
enter() {
    is_running || die "no node is running in $directory"
    # In the script's place, so that a signal reaches the command.
    exec nsenter --target "$(<"$directory/pid")" "$@"
}

ctr() { enter --user --mount "$TOOLS/node/root/usr/bin/ctr" --namespace k8s.io "$@"; }

load() {
    local binary=$1 version context image
    [[ -f $binary && -x $binary ]] || die "$binary is not a program"
    version=$(awk '$1 == "appVersion:" { print $2 }' "$REPO/deploy/helm/tls-terminator/Chart.yaml")
    context=$(mktemp -d "$directory/image.XXXXXX")
    # Its bytes are copied and hashed several times on their way in.
    strip -o "$context/built" "$binary"
    buildah bud --quiet --pull-never --isolation chroot --file "$REPO/deploy/Dockerfile" --iidfile "$context/id" \
        --build-arg BASE_IMAGE=localhost/tls-terminator-system --build-arg PREBUILT=built "$context" >/dev/null
    image=$(<"$context/id")
    buildah push --quiet "$image" "docker-archive:$context/image.tar:docker.io/library/tls-terminator:$version"
    buildah rmi "$image" >/dev/null
    (ctr images import -) <"$context/image.tar" >/dev/null
    rm -rf "$context"
}

case $command in
start | supervise | stop | ctr) "$command" "$@" ;;
load) if (($# == 1)); then load "$1"; else usage; fi ;;
exec)
    export KUBECONFIG=$directory/kubeconfig KUBECACHEDIR=$directory/cache HELM_CACHE_HOME=$directory/cache
    # A proxy cannot be reached from there.
    enter --net env --unset={http,https,all}_proxy --unset={HTTP,HTTPS,ALL}_PROXY "$@"
    ;;
*) usage ;;
esac
