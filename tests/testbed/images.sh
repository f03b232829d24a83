# shellcheck shell=bash
# Images, made with no registry: stand-ins for the public ones, under the same names, and the product's own.

buildah() { command buildah --root "$TOOLS/images" --runroot /run/testbed-images --storage-driver overlay "$@"; }

has_image() { buildah inspect --type image "$1" >/dev/null 2>&1; }

commit() { # CONTAINER IMAGE FILE
  buildah commit -q --rm --disable-compression "$1" "docker-archive:$3.new:$2" >/dev/null
  mv "$3.new" "$3"
}

node_ctr() { enter --net --mount --pid ctr --address "$STATE/containerd.sock" --namespace k8s.io "$@"; }

load() { node_ctr images import --no-unpack - <"$1" >/dev/null; }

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

# What the official image has besides PostgreSQL: its user, its folders, its locale and nss_wrapper.
POSTGRES_BASE='
  groupadd --system --gid 999 postgres
  useradd --system --uid 999 --gid postgres --home-dir /var/lib/postgresql --shell /bin/bash postgres
  install -d -o postgres -g postgres -m 1777 /var/lib/postgresql
  install -d -o postgres -g postgres -m 3777 /var/run/postgresql
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends locales libnss-wrapper
  localedef --inputfile en_US --charmap UTF-8 en_US.UTF-8
  rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb /usr/share/i18n'

# A digest of how the postgres images are made. It is part of their names in the cache, so that a change builds them again.
postgres_stamp() {
  { echo "$POSTGRES_BASE"; declare -f postgres_base postgres_archive; } | sha256sum | cut -c 1-8
}

postgres_base() { # IMAGE
  ! has_image "$1" || return 0
  debian_image
  local container
  container=$(buildah from --pull-never $DEBIAN)
  buildah run --isolation chroot "$container" sh -ec "$POSTGRES_BASE" >/dev/null
  buildah config --env LANG=en_US.utf8 --stop-signal SIGINT "$container"
  buildah commit -q --rm "$container" "$1" >/dev/null
}

postgres_file() { # MAJOR
  echo "$TOOLS/postgres-$1-$(postgres_stamp).tar"
}

# That base with conda-forge's PostgreSQL, at the official image's paths. It has no entrypoint.
postgres_archive() { # MAJOR
  local major=$1 prefix=/usr/lib/postgresql/$1 data=/var/lib/postgresql/data file base container root
  file=$(postgres_file "$major")
  [[ ! -f $file ]] || return 0
  base=localhost/postgres-base:$(postgres_stamp)
  postgres_base "$base"
  container=$(buildah from --pull-never "$base")
  root=$(buildah mount "$container")
  micromamba create -y -q -p "$root$prefix" --relocate-prefix "$prefix" -c conda-forge "postgresql=$major"
  if ((major >= 18)); then data=/var/lib/postgresql/$major/docker; fi
  buildah config --env "PATH=$prefix/bin:/usr/local/bin:/usr/bin:/bin" --env "PG_MAJOR=$major" \
    --env "PGDATA=$data" "$container"
  commit "$container" "docker.io/library/postgres:$major" "$file"
}

# Verifications use the tag MAJOR, and clusters MAJOR-trixie.
postgres_image() { # MAJOR
  local image=docker.io/library/postgres:$1
  postgres_archive "$1"
  load "$(postgres_file "$1")"
  node_ctr images tag --force "$image" "$image-trixie" >/dev/null
}

# Debian's own packages, as in the official images. A release of Debian has one major, and a major upgrade
# needs one C library. So both images are made from one system, with the 15 of bookworm and the 17 of trixie.
PACKAGED_BASE='
  export DEBIAN_FRONTEND=noninteractive
  sed s/bookworm/trixie/ /etc/apt/sources.list >/etc/apt/sources.list.d/trixie.list
  apt-get update
  mkdir -p /etc/postgresql-common/createcluster.d
  echo "create_main_cluster = false" >/etc/postgresql-common/createcluster.d/none.conf
  apt-get install -y --no-install-recommends postgresql-15 postgresql-17
  apt-get install -y --reinstall locales
  localedef --inputfile en_US --charmap UTF-8 en_US.UTF-8
  rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb'

# The official images keep the sample configuration outside the version's folder, and link to it.
# shellcheck disable=SC2016 # the container's shell expands these
KEEP_ONE_MAJOR='
  dpkg --purge "postgresql-$2" "postgresql-client-$2"
  mv "/usr/share/postgresql/$1/postgresql.conf.sample" /usr/share/postgresql
  ln -s ../postgresql.conf.sample "/usr/share/postgresql/$1"'

packaged_base() { # IMAGE
  ! has_image "$1" || return 0
  local base container
  base=localhost/postgres-base:$(postgres_stamp)
  postgres_base "$base"
  container=$(buildah from --pull-never "$base")
  buildah run --isolation chroot "$container" sh -ec "$PACKAGED_BASE" >/dev/null
  buildah commit -q --rm "$container" "$1" >/dev/null
}

packaged_image() { # MAJOR OTHER_MAJOR
  local file=$STATE/packaged.tar base container
  base=localhost/packaged-base:$(postgres_stamp)
  packaged_base "$base"
  container=$(buildah from --pull-never "$base")
  buildah run --isolation chroot "$container" sh -ec "$KEEP_ONE_MAJOR" sh "$1" "$2" >/dev/null
  buildah config --env "PATH=/usr/local/bin:/usr/bin:/bin:/usr/lib/postgresql/$1/bin" --env "PG_MAJOR=$1" \
    --env PGDATA=/var/lib/postgresql/data "$container"
  commit "$container" "localhost/packaged-postgres:$1" "$file"
  load "$file"
  rm "$file"
}

packaged_images() {
  packaged_image 15 17
  packaged_image 17 15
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
