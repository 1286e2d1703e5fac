# shellcheck shell=bash
# Shared by the scripts: installs what is missing, and builds.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
RELEASE=${CARGO_TARGET_DIR:-$ROOT/target}/release

die() {
    echo "error: $*" >&2
    exit 1
}

as_root() {
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "that needs root, and there is no sudo"
        set -- sudo "$@"
    fi
    "$@"
}

update_lists() {
    [[ -n ${HAS_LISTS-} ]] || as_root apt-get update -qq >&2
    HAS_LISTS=1
}

# Installs what a build with all features needs, and the named Debian packages, where they are missing.
need() {
    need_only pkg-config libhwloc-dev libudev-dev libibverbs-dev librdmacm-dev libclang-dev ibverbs-providers "$@"
}

# The same for a build without features.
need_only() {
    set -- gcc libc6-dev "$@"
    command -v cargo >/dev/null || die "Rust is missing. Install 1.95 or later: https://rustup.rs"
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian, so nothing is installed. Needed: $*" >&2
        return
    fi
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing with apt-get: ${missing[*]}" >&2
    update_lists
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Puts a program of a Debian package on the PATH. To install the package would start a service, so it is
# only unpacked, among the build's files.
need_unpacked() {
    local program=$1 package=$2
    local dir=${RELEASE%/release}/$package
    PATH=$PATH:/usr/sbin:$dir/usr/sbin:$dir/usr/bin
    ! command -v "$program" >/dev/null || return 0
    command -v dpkg-deb >/dev/null || die "$program is missing. Install $package"
    echo "Unpacking into $dir: $package" >&2
    mkdir -p "$dir"
    update_lists
    (cd "$dir" && apt-get download -qq "$package" >&2 && dpkg-deb --extract "$package"_*.deb .)
}

# Kafka's clients, but for those of Python. Exports RSYSLOG_MODULES.
need_kafka_clients() {
    need_only kcat libestr0 libfastjson4 liblognorm5
    command -v npm >/dev/null || need_only npm
    (cd "$ROOT/tests/kafka" && npm ci --silent --ignore-scripts --no-audit --no-fund)
    # The module needs the daemon of its own version, so one that is installed is not used.
    local dir=${RELEASE%/release}/rsyslog package
    if [[ ! -e $dir/unpacked ]]; then
        echo "Unpacking into $dir: rsyslog rsyslog-kafka" >&2
        mkdir -p "$dir"
        update_lists
        for package in rsyslog rsyslog-kafka; do
            (cd "$dir" && apt-get download -qq "$package" >&2 && dpkg-deb --extract "$package"_*.deb .)
        done
        touch "$dir/unpacked"
    fi
    PATH=$dir/usr/sbin:$PATH
    RSYSLOG_MODULES=$(compgen -G "$dir/usr/lib/*/rsyslog")
    export RSYSLOG_MODULES
}

# Exports POSTGRES_BIN, the directory of PostgreSQL's programs, unless it is set. Debian keeps them
# off the PATH.
need_postgres() {
    [[ -z ${POSTGRES_BIN:-} ]] || return 0
    local initdb pattern='/usr/lib/postgresql/*/bin/initdb'
    if ! initdb=$(command -v initdb); then
        compgen -G "$pattern" >/dev/null || need postgresql
        initdb=$(compgen -G "$pattern" | sort -V | tail -n 1) ||
            die "PostgreSQL is missing. Install it, and set POSTGRES_BIN to the directory of initdb"
    fi
    POSTGRES_BIN=$(dirname "$(realpath "$initdb")")
    export POSTGRES_BIN
}

# All that the benchmarks compare with, but for Flink.
need_peers() {
    need iproute2 util-linux
    need_unpacked redis-server redis-server
    # Debian's is only a link to a program of another package.
    if ! command -v redis-server >/dev/null; then
        need redis-tools
        ln -sf /usr/bin/redis-check-rdb "${RELEASE%/release}/redis-server/usr/bin/redis-server"
    fi
    need_unpacked nats-server nats-server
    need_unpacked etcd etcd-server
    need_postgres
}

# Exports FLINK_HOME, unless it is set. Flink's jars are the part of PyPI's apache-flink that SQL needs.
need_flink() {
    command -v javac >/dev/null || need default-jdk-headless
    [[ -z ${FLINK_HOME:-} ]] || return 0
    export FLINK_HOME=${RELEASE%/release}/flink/pyflink
    [[ ! -d $FLINK_HOME ]] || return 0
    python3 -m pip --version >/dev/null 2>&1 || need python3-pip
    echo "Installing with pip into ${FLINK_HOME%/*}: apache-flink-libraries" >&2
    python3 -m pip install --quiet --no-deps --target "${FLINK_HOME%/*}" apache-flink-libraries==2.3.0 >&2
}

# Makes a virtual environment for Python in this directory, unless there is one.
need_venv() {
    ! "$1/bin/python" -m pip --version >/dev/null 2>&1 || return 0
    python3 -c 'import ensurepip' 2>/dev/null || need_only python3 python3-venv
    python3 -m venv --clear "$1"
}

# Builds the named packages into $RELEASE.
build_release() {
    echo "Building. The first time takes a few minutes." >&2
    cargo build --quiet --release --locked --manifest-path "$ROOT/Cargo.toml" \
        --target-dir "${RELEASE%/release}" --features tailrace/hwloc,tailrace/jetstream,tailrace/rdma \
        "${@/#/--package=}"
}
