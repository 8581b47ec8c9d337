# shellcheck shell=bash
# Helpers for the set-up and test scripts. Source this file.

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TOOLS=${TLS_TERMINATOR_TOOLS:-$HOME/.cache/tls-terminator/tools}
TRIXIE=$TOOLS/trixie
DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg
export REPO TOOLS TRIXIE
# The installed tools come first, as they do for the tests.
export PATH=$TOOLS/bin:$PATH:/usr/sbin:/sbin
mkdir -p "$TOOLS/bin"

say() { printf '==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
    if ((EUID == 0)); then
        "$@"
    else
        have sudo || die "this step needs root, and sudo is missing: $*"
        sudo "$@"
    fi
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

apt_get() { as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"; }

# An unreachable third-party source must not stop set-up; a missing Debian index fails the next step.
apt_update() { apt_get update || say "some package lists could not be refreshed"; }

# apt_install PACKAGE...: installs those that are missing.
apt_install() {
    local package missing=()
    have apt-get || die "set-up needs a Debian host; install these by other means: $*"
    for package; do is_installed "$package" || missing+=("$package"); done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    apt_update
    apt_get install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Prints the Debian mirror that this machine's apt uses, or $DEBIAN_MIRROR.
debian_mirror() {
    local mirror=${DEBIAN_MIRROR:-}
    [[ $mirror ]] || mirror=$(configured_mirror)
    [[ $mirror ]] || { apt_update >&2 && mirror=$(configured_mirror); }
    [[ $mirror ]] || die "apt has no Debian source here; set DEBIAN_MIRROR to a Debian mirror's URL"
    echo "${mirror%/}"
}

configured_mirror() {
    # shellcheck disable=SC2016 # apt expands the field
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# unpack_debs SUITE DIRECTORY PACKAGE...: unpacks packages of another Debian suite without installing them.
# A private apt state checks the archive's signature. DIRECTORY appears only when it is complete.
unpack_debs() (
    local suite=$1 directory=$2 mirror state deb
    shift 2
    [[ -d $directory ]] && return 0
    say "unpacking $* from Debian $suite"
    mirror=$(debian_mirror)
    state=$(mktemp -d "$TOOLS/unpack.XXXXXX")
    trap 'rm -rf "$state"' EXIT
    cd "$state" || return
    mkdir -p lists/partial cache none root
    echo "deb [signed-by=$DEBIAN_KEYRING] $mirror $suite main" >sources.list
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/none"
        -o "Dir::State::Lists=$state/lists" -o "Dir::Cache=$state/cache" -o Dir::State::Status=/dev/null
        -o Acquire::Languages=none -o Acquire::Retries=3 -o "APT::Sandbox::User=$(id -un)")
    "${apt[@]}" --error-on=any update
    "${apt[@]}" download "$@"
    for deb in *.deb; do dpkg-deb --extract "$deb" root; done
    mkdir -p "$(dirname "$directory")"
    mv root "$directory"
)

# link_tool PROGRAM: makes an installed program available in $TOOLS/bin.
link_tool() { ln -sfn "$1" "$TOOLS/bin/$(basename "$1")"; }

# buildah, on a store of our own.
buildah() {
    as_root env buildah --root "$TOOLS/images/store" --runroot "$TOOLS/images/run" --storage-driver overlay "$@"
}
