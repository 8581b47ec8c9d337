#!/bin/bash
# usage: train.sh PROGRAM
# The workload that the optimized build is tuned for, all on loopback. Code that it never runs is compiled for size.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

program=$1
upstream_script=$(realpath "$(dirname "$0")/upstream.pl")
work=$(mktemp -d)
upstream=
servers=()
trap 'kill $upstream "${servers[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT
cd "$work"

# issue NAME KEY_OPTION...: the first is its own issuer, and that of the others.
issue() {
    local issuer=()
    [[ $1 == ca ]] || issuer=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost)
    openssl req -x509 -noenc -subj "/CN=$1" -keyout "$1.key" -out "$1.crt" "${issuer[@]}" -newkey "${@:2}" 2>log ||
        die "cannot make a certificate: $(tail -n 3 log)"
}

# first_line FILE PATTERN: waits for it.
first_line() {
    local deadline=$((SECONDS + 120))
    until grep -m 1 -oP "$2" "$1"; do
        ((SECONDS < deadline)) || die "a server did not start: $(cat "$1")"
        sleep 0.05
    done
}

# launch FLAG...: sets $port.
launch() {
    local log=server-${#servers[@]}.log
    : >"$log"
    env -i LLVM_PROFILE_FILE="${LLVM_PROFILE_FILE:-}" "$program" --workers 1 "$@" >/dev/null 2>>"$log" &
    servers+=($!)
    first_line "$log" ' ready$' >/dev/null
    port=$(first_line "$log" '127\.0\.0\.1:\K[0-9]+')
}

# relay KEY FLAG...
relay() { launch --cert "$1.crt" --key "$1.key" --listen 127.0.0.1:0 --upstream "127.0.0.1:$upstream_port" "${@:2}"; }

# A profile is written when its process exits by itself.
stop() {
    local server
    for server in "${servers[@]}"; do kill "$server" && wait "$server"; done
    servers=()
}

# fetch COUNT PATH CURL_OPTION...
fetch() {
    curl --disable --silent --show-error --fail --fail-early --noproxy '*' --max-time 300 --cacert ca.crt --http1.1 \
        --parallel --parallel-max 16 --no-progress-meter "${@:3}" --resolve "localhost:$port:127.0.0.1" \
        "https://localhost:$port/$2&[1-$1]" >/dev/null
}

# handshakes COUNT CURL_OPTION...: full and resumed, in a crowd and alone, and fewer in TLS 1.2.
handshakes() {
    fetch "$1" '100?close' --parallel-immediate --no-sessionid "${@:2}"
    fetch $(($1 / 4)) '100?close' --parallel-max 1 --no-sessionid "${@:2}"
    fetch $(($1 / 2)) '100?close' --parallel-immediate "${@:2}"
    fetch $(($1 / 4)) '100?close' --parallel-immediate --tls-max 1.2 --no-sessionid "${@:2}"
    fetch $(($1 / 8)) '100?close' --parallel-immediate --tls-max 1.2 "${@:2}"
}

for name in ca p256 client; do issue "$name" ec -pkeyopt ec_paramgen_curve:P-256; done
issue p384 ec -pkeyopt ec_paramgen_curve:P-384
issue ed25519 ed25519
for bits in 2048 4096; do issue "rsa$bits" "rsa:$bits"; done
head -c 1M /dev/zero >upload
: >upstream.log
perl "$upstream_script" >>upstream.log &
upstream=$!
upstream_port=$(first_line upstream.log '^[0-9]+$')

for key_and_count in p256:640 rsa2048:320 p384:96 rsa4096:64 ed25519:64; do
    relay "${key_and_count%:*}"
    handshakes "${key_and_count#*:}"
    stop
done

relay p256 --client-ca ca.crt
handshakes 320 --cert client.crt --key client.key
stop

for records in pipelined openssl; do
    relay p256 --records "$records"
    handshakes 64 --curves P-256 --tls13-ciphers TLS_AES_256_GCM_SHA384
    fetch 4000 '100?'
    fetch 160 '1048576?'
    fetch 32 '1048576?' --tls13-ciphers TLS_CHACHA20_POLY1305_SHA256
    fetch 64 '100?' --data-binary @upload --header Expect:
    stop
done

relay p256 --mode http
handshakes 64
for protocol in --http1.1 --http2; do
    fetch 12000 '1000?' "$protocol"
    fetch 64 '1048576?' "$protocol"
    fetch 32 '100?' "$protocol" --data-binary @upload --header Expect:
done
stop
relay p256 --mode http --gzip --access-log
fetch 500 '20000?' --compressed
stop

# Not every curl offers X25519MLKEM768. The terminator does, to an upstream.
relay p256
cat >front.toml <<TOML
[[listener]]
listen = "127.0.0.1:0"
mode = "http"
cert = "p256.crt"
key = "p256.key"
upstream = "localhost:$port"
upstream_ca = "ca.crt"
TOML
launch --config front.toml
fetch 400 '100?close'
stop
