# shellcheck shell=bash
# What the build, the testbed and the tests need from Debian, conda-forge and npm. Only what is missing is fetched.

MAJORS=(13 14 15 16 17 18)
COMPILER_PACKAGES=(build-essential pkg-config libssl-dev ca-certificates)
PACKAGES=(containerd runc containernetworking-plugins iptables nftables iproute2 conntrack procps
  busybox-static buildah debootstrap openssl curl jq python3 shellcheck tmux zstd pigz time pgbouncer lua5.4)

require() { # PROGRAM
  command -v "$1" >/dev/null && return
  echo "cluster: $1 is not on the PATH. The testbed needs Debian and micromamba." >&2
  return 1
}

debian_install() { # PACKAGE...
  local package missing=()
  require apt-get
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing from Debian: ${missing[*]}"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

conda_install() { # FOLDER PACKAGE...
  local folder=$1
  shift
  [[ $(cat "$folder/.packages" 2>/dev/null) != "$*" ]] || return 0
  require micromamba
  echo "Installing from conda-forge into $folder: $*"
  rm -rf "$folder"
  micromamba create -y -q -p "$folder" -c conda-forge "$@"
  echo "$*" >"$folder/.packages"
}

# Only the one program, since Debian's package would also start a server.
promtool_install() (
  cd "$TOOLS/tools" || exit
  apt-get download -qq -o APT::Sandbox::User=root prometheus
  dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x --strip-components=2 ./usr/bin/promtool
  rm prometheus_*.deb
)

# Later versions need a newer Node.js.
azurite_install() {
  echo "Installing from npm: azurite"
  PATH=$TOOLS/tools/bin:$PATH npm install --global --prefix "$TOOLS/tools" --loglevel error \
    --ignore-scripts --no-audit --no-fund --no-update-notifier azurite@3.35.0
}

# What `cargo build` needs. It can then start while the rest is installed.
install_compiler() {
  debian_install "${COMPILER_PACKAGES[@]}"
}

install() {
  local major extensions=()
  debian_install "${COMPILER_PACKAGES[@]}" "${PACKAGES[@]}"
  # debootstrap and promtool_install need apt's lists, even if no package was missing.
  [[ -d $TOOLS/images ]] || apt-get update -qq
  conda_install "$TOOLS/k8s" kubernetes-{server,node,client}=1.34.3 etcd coredns minio-server minio-client
  conda_install "$TOOLS/tools" awscli ruff mypy age actionlint cargo-nextest nodejs=20
  [[ -x $TOOLS/tools/bin/promtool ]] || promtool_install
  [[ -x $TOOLS/tools/bin/azurite-blob ]] || azurite_install
  for major in "${MAJORS[@]}"; do
    if ((major == 18)); then extensions=(pgvector postgis); fi
    conda_install "$TOOLS/postgres/$major" "postgresql=$major" "${extensions[@]}"
  done
}

# What only `make test-long` and `make bench` need.
install_extras() {
  conda_install "$TOOLS/extras" kubernetes-helm s5cmd seaweedfs python=3.11 pip
  # conda-forge has no Barman.
  [[ -x $TOOLS/extras/bin/barman-cloud-backup ]] ||
    "$TOOLS/extras/bin/pip" install -q --root-user-action ignore 'barman[cloud,snappy]==3.19.1' psycopg2-binary
}
