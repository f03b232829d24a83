# shellcheck shell=bash
# What the build, the testbed and the tests need from Debian and conda-forge. Only what is missing is fetched.

MAJORS=(13 14 15 16 17 18)
PACKAGES=(build-essential pkg-config libssl-dev ca-certificates containerd runc containernetworking-plugins
  iptables nftables iproute2 conntrack procps busybox-static buildah debootstrap openssl curl jq python3
  shellcheck tmux zstd pigz time pgbouncer lua5.4)

conda_install() { # FOLDER PACKAGE...
  local folder=$1
  shift
  [[ $(cat "$folder/.packages" 2>/dev/null) != "$*" ]] || return 0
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

install() {
  local program package major missing=() extensions=()
  for program in apt-get micromamba; do
    command -v $program >/dev/null ||
      { echo "cluster: $program is not on the PATH. The testbed needs Debian and micromamba." >&2; return 1; }
  done
  for package in "${PACKAGES[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  # debootstrap takes its mirror from apt's lists, so they must be there even when no package is missing.
  if ((${#missing[@]})) || [[ ! -d $TOOLS/images ]]; then apt-get update -qq; fi
  if ((${#missing[@]})); then
    echo "Installing from Debian: ${missing[*]}"
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
  fi
  conda_install "$TOOLS/k8s" kubernetes-{server,node,client}=1.34.3 etcd coredns minio-server minio-client kubernetes-helm
  conda_install "$TOOLS/tools" awscli ruff mypy s5cmd age seaweedfs actionlint
  [[ -x $TOOLS/tools/bin/promtool ]] || promtool_install
  for major in "${MAJORS[@]}"; do
    if ((major == 18)); then extensions=(pgvector postgis); fi
    conda_install "$TOOLS/postgres/$major" "postgresql=$major" "${extensions[@]}"
  done
}
