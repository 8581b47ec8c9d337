#!/bin/bash
# Stands in for a cloud's load balancers: it writes an address to each LoadBalancer Service, and kube-proxy serves it.
# The cluster IP 10.96.X.Y gets 10.97.X.Y. A Service may ask for one in 10.98.0.0/16; any other wish stays pending.
set -uo pipefail

server=$1
api() { curl --config curl.conf --silent --show-error --no-buffer "$@"; }

# shellcheck disable=SC2016 # jq's variables
changes='select(.type != "DELETED") | .object | select(.spec.type == "LoadBalancer" and .spec.loadBalancerClass == null)
    | [.spec.loadBalancerIP // (.spec.clusterIP | sub("^10.96"; "10.97")) | select(test("^10[.]9[78][.]"))] as $wanted
    | select($wanted != [.status.loadBalancer.ingress[]?.ip])
    | "\(.metadata.namespace) \(.metadata.name) \({status: {loadBalancer: {ingress: [{ip: $wanted[]}]}}})"'

while sleep 0.2; do
    api "$server/api/v1/services?watch&resourceVersion=0" | jq --unbuffered --raw-output "$changes" |
        while read -r namespace name status; do
            api --request PATCH --header 'Content-Type: application/merge-patch+json' --data "$status" \
                --output /dev/null "$server/api/v1/namespaces/$namespace/services/$name/status"
        done
done
