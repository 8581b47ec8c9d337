#!/bin/bash
# usage: openssl.sh instrumented|guided DIRECTORY
# Builds the OpenSSL that Cargo.lock names into DIRECTORY/lib, with its headers in DIRECTORY/source/include.
# `instrumented` is built once and kept. `guided` uses what programs linked with that have recorded since.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

# Only these get the profile and link-time optimization, which may turn a mask into a branch. They parse, look
# up, allocate and dispatch. No cipher, hash, big number or curve is among them.
readonly PLUMBING='^(ssl/([^/]+|statem/.+|record/[^/]+|record/methods/tls(_common|13_meth|any_meth))'\
'|crypto/(asn1|async|bio|buffer|encode_decode|err|evp|hashtable|lhash|objects|property|rand|stack|x509)/.+'\
'|crypto/(.*alloc|bsearch|context|core_.+|ctype|ex_data|init.*|mem|o_str|packet|param.+|provider.*|sparse_array|threads.+)'\
'|providers/(common/.+|implementations/(digests|encode_decode|kdfs|keymgmt|macs|signature)/.+))\.c$'
# Those of them that touch a secret's bytes themselves, besides any that uses OpenSSL's masks.
readonly EXCEPT='/(e_[^/]+|encode|enc_b64[^/]*|argon2|scrypt|krb5kdf)\.c$'
# The openssl-src crate's choices, and faster P-384 and P-521.
readonly OPTIONS=(no-shared no-module no-tests no-apps no-comp no-zlib no-zlib-dynamic no-ssl3 no-md2 no-rc5
    no-weak-ssl-ciphers no-camellia no-idea no-seed enable-ec_nistp_64_gcc_128 --openssldir=/usr/local/ssl)
# OpenSSL is not written for aliasing analysis across files.
readonly FLAGS='-O2 -fno-strict-aliasing -fno-semantic-interposition'

stage=$1
directory=$(realpath -m "$2")

make_quietly() {
    make -j"$(nproc)" "$@" >"$directory/make.log" 2>&1 || die "OpenSSL does not build: $(tail -n 20 "$directory/make.log")"
}

list_plumbing() {
    local object source
    grep -oE '^[^ :]+-lib-[^ :]+\.o:' Makefile | tr -d : | sort -u | while read -r object; do
        source=${object%/*}/${object##*-lib-}
        source=${source%.o}.c
        [[ -f $source && $source =~ $PLUMBING && ! $source =~ $EXCEPT ]] || continue
        if ! grep -qE 'constant_time|value_barrier' "$source"; then
            echo "$object"
        fi
    done
}

build_instrumented() {
    local crate recipe
    crate=$(cargo metadata --locked --format-version 1 --filter-platform "$(rustc --print host-tuple)" \
        --manifest-path "$REPO/Cargo.toml" | grep -oE '"[^"]*/openssl-src[^/"]*/Cargo.toml"' | tr -d '"')
    recipe=$({ echo "$crate $directory" && gcc --version && declare -p PLUMBING EXCEPT OPTIONS FLAGS; } | sha256sum)
    [[ -f $directory/recipe && $(<"$directory/recipe") == "$recipe" ]] && return

    say "building OpenSSL, instrumented"
    rm -rf "$directory"
    mkdir -p "$directory"/{instrumented,lib}
    cp -r "${crate%/*}/openssl" "$directory/source"
    cd "$directory/source"
    CC=gcc perl Configure "${OPTIONS[@]}" >/dev/null
    make_quietly build_generated
    list_plumbing >../plumbing
    mapfile -t plumbing <../plumbing
    make_quietly CFLAGS="$FLAGS -fprofile-generate" "${plumbing[@]}"
    make_quietly CFLAGS="$FLAGS -ffunction-sections -fdata-sections" build_libs
    cp libssl.a libcrypto.a ../instrumented
    echo "$recipe" >../recipe
}

# The plumbing becomes one object of machine code, so that any linker will do.
build_guided() {
    say "building OpenSSL with its profile"
    cd "$directory/source"
    [[ -s ssl/libssl-lib-ssl_lib.gcda ]] || die "the training left no profile of OpenSSL"
    mapfile -t plumbing <../plumbing
    rm -f "${plumbing[@]}"
    make_quietly CFLAGS="$FLAGS -flto -fprofile-use -fprofile-correction -Wno-missing-profile" "${plumbing[@]}"
    # shellcheck disable=SC2086 # a list of flags
    gcc $FLAGS -fPIC -flto="$(nproc)" -r -flinker-output=nolto-rel -o ../plumbing.o "${plumbing[@]}"
    cp ../instrumented/* ../lib
    ar d ../lib/libcrypto.a "${plumbing[@]##*/}"
    ar d ../lib/libssl.a "${plumbing[@]##*/}"
    ar rs ../lib/libssl.a ../plumbing.o
}

case $stage in
instrumented)
    build_instrumented
    cp "$directory"/instrumented/* "$directory/lib"
    find "$directory/source" -name '*.gcda' -delete
    ;;
guided) build_guided ;;
*) die "usage: $0 instrumented|guided DIRECTORY" ;;
esac
