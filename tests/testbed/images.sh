# shellcheck shell=bash
# Images, made with no registry: stand-ins for the public ones, under the same names, and the product's own.

buildah() { command buildah --root "$TOOLS/images" --runroot /run/testbed-images --storage-driver overlay "$@"; }

has_image() { buildah inspect --type image "$1" >/dev/null 2>&1; }

commit() { # CONTAINER IMAGE FILE
  buildah commit -q --rm --disable-compression "$1" "docker-archive:$3.new:$2" >/dev/null
  mv "$3.new" "$3"
}

load() {
  enter --net --mount --pid ctr --address "$STATE/containerd.sock" --namespace k8s.io \
    images import --no-unpack - <"$1" >/dev/null
}

pause_image() {
  [[ ! -f $TOOLS/pause.tar ]] || return 0
  local container
  container=$(buildah from scratch)
  buildah copy -q "$container" /bin/busybox /busybox
  buildah config --entrypoint '["/busybox","sleep","2147483647"]' --user 65535 "$container"
  commit "$container" localhost/pause:1 "$TOOLS/pause.tar"
}

DEBIAN=docker.io/library/debian:bookworm-slim
MICROMAMBA=docker.io/mambaorg/micromamba:2

debian_image() {
  ! has_image $DEBIAN || return 0
  local container root=$TOOLS/debian
  rm -rf --one-file-system "$root"
  # shellcheck disable=SC2016 # $(REPO_URI) is apt's own placeholder
  debootstrap --variant=minbase bookworm "$root" \
    "$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' | head -n 1)" >/dev/null
  rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/usr/share/{doc,locale,man}
  container=$(buildah from scratch)
  buildah copy -q "$container" "$root" /
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit -q --rm "$container" $DEBIAN >/dev/null
  rm -rf --one-file-system "$root"
}

# Debian with this machine's micromamba and the certificates that it trusts.
micromamba_image() {
  ! has_image $MICROMAMBA || return 0
  debian_image
  local container
  container=$(buildah from --pull-never $DEBIAN)
  buildah copy -q "$container" "$(realpath "$(command -v micromamba)")" /usr/bin/micromamba
  buildah copy -q "$container" /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
  buildah config --env MAMBA_ROOT_PREFIX=/opt/conda \
    --env MAMBA_SSL_VERIFY=/etc/ssl/certs/ca-certificates.crt "$container"
  buildah commit -q --rm "$container" $MICROMAMBA >/dev/null
}

# Debian with conda-forge's PostgreSQL, the official image's user (999), paths and PGDATA, and no entrypoint.
postgres_archive() { # MAJOR
  local major=$1 file=$TOOLS/postgres-$1.tar prefix=/usr/lib/postgresql/$1 container root
  if [[ ! -f $file ]]; then
    debian_image
    container=$(buildah from --pull-never $DEBIAN)
    root=$(buildah mount "$container")
    micromamba create -y -q -p "$root$prefix" --relocate-prefix "$prefix" -c conda-forge "postgresql=$major"
    chroot "$root" useradd --system --uid 999 --user-group --create-home --home-dir /var/lib/postgresql postgres
    buildah config --env "PATH=$prefix/bin:/usr/local/bin:/usr/bin:/bin" --env "PG_MAJOR=$major" \
      --env PGDATA=/var/lib/postgresql/data --env LANG=C.UTF-8 "$container"
    commit "$container" "docker.io/library/postgres:$major" "$file"
  fi
}

postgres_image() { # MAJOR
  postgres_archive "$1"
  load "$TOOLS/postgres-$1.tar"
}

# What takes long, and needs neither our programs nor the node.
prepare() { # MAJOR...
  local major
  for major in "$@"; do postgres_archive "$major"; done
  micromamba_image
  buildah build -q --layers --pull-never --isolation chroot --target clients "$HERE/../.." >/dev/null
}

# The project's Containerfile, with programs that are already compiled in place of its `binaries` stage.
product_image() { # IMAGE FOLDER
  local image=$1 staged=$STATE/binaries
  micromamba_image
  rm -rf "$staged" "$STATE/image.tar"
  mkdir -p "$staged"
  for program in kubectl-pg pg-controller pg-executor pg-instance; do
    strip -o "$staged/$program" "$2/$program"
  done
  buildah build --layers --pull-never --isolation chroot --build-context "binaries=$staged" \
    --tag "$image" "$HERE/../.." >"$STATE/log/image.log" 2>&1 || { cat "$STATE/log/image.log" >&2; return 1; }
  buildah push -q --disable-compression "$image" "docker-archive:$STATE/image.tar:$image"
  load "$STATE/image.tar"
  rm -rf "$staged" "$STATE/image.tar"
  link_programs "$2"
}
