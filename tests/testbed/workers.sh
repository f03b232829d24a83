# shellcheck shell=bash
# Further nodes, which a test can lose: node1, node2 and so on. Each is a zone of its own, with its own
# kubelet, containerd, kube-proxy and volumes, in network, mount and PID namespaces of its own.

WORKERS=10.245.0 # their network; the first node is .1 in it, and routes between their pods
VOLUMES_OF_A_WORKER=20

worker_folder() { echo "$STATE/workers/$1"; }
worker_init() { pgrep -P "$(cat "$(worker_folder "$1")/pid" 2>/dev/null)" 2>/dev/null; }
in_worker() { nsenter --target "$(worker_init "$1")" "${@:2}"; }
worker_ctr() { ctr --address "$(worker_folder "$1")/containerd.sock" --namespace k8s.io "${@:2}"; }

workers() { # prints their numbers
  if [[ -d $STATE/workers ]]; then ls "$STATE/workers"; fi
}

# PID 1 of a worker.
worker() { # NUMBER
  local folder name=node$1 address=$WORKERS.1$1
  folder=$(worker_folder "$1")
  cd "$folder" || exit
  mount -t tmpfs tmpfs /run
  mount --make-rshared /
  wait_for 10 ip link set uplink up
  ip link set lo up
  ip addr add "$address/24" dev uplink
  ip route add default via "$WORKERS.1"
  prepare_kernel
  sysctl -qw net.ipv4.conf.all.accept_redirects=0 net.ipv4.conf.uplink.accept_redirects=0
  [[ -n $STOCK ]] || export GOGC=400

  start containerd --config containerd.toml
  wait_for 900 test -e has-images
  wait_for 60 worker_ctr "$1" version
  start kubelet --kubeconfig "$STATE/kubeconfig" --config kubelet.yaml --root-dir "$folder/kubelet" \
    --cert-dir "$folder/kubelet-pki" --hostname-override "$name" --node-ip "$address" \
    --node-labels "topology.kubernetes.io/zone=zone$1"
  start_proxy "$name"
  run_until_stopped
}

power_on() { # NUMBER
  local folder
  folder=$(worker_folder "$1")
  enter --net ip link delete "worker$1" 2>/dev/null || true
  # A node's leases of addresses do not outlast it, and neither does its socket.
  rm -rf "$folder/ipam" "$folder/containerd.sock"
  in_new_namespaces "$folder" worker "$1"
  wait_for 10 worker_init "$1"
  enter --net ip link add "worker$1" master workers up type veth \
    peer name uplink address "02:00:0a:f5:00:1$1" netns "$(worker_init "$1")"
}

# Nothing on it gets to say goodbye. Unlike in a real loss of power, what is not yet synced survives.
power_off() { # NUMBER
  local pid
  pid=$(worker_init "$1") || return 0
  partition "$1" 2>/dev/null || true
  kill -KILL "$pid"
  wait_for 60 test ! -d "/proc/$pid"
}

partition() { enter --net ip link set "worker$1" nomaster; }
heal() { enter --net ip link set "worker$1" master workers; }

# As a paused virtual machine, it answers no packet, and its clocks go on.
freeze() {
  partition "$1"
  in_worker "$1" --pid bash -c 'kill -STOP -1'
}

thaw() {
  heal "$1"
  in_worker "$1" --pid bash -c 'kill -CONT -1'
}

# It gets the images that the first node has.
add_worker() { # NUMBER
  local folder file
  folder=$(worker_folder "$1")
  mkdir -p "$folder"/{cni,log}
  for file in containerd.toml kubelet.yaml cni/10-bridge.conflist; do
    sed "s|$STATE|$folder|g; s|10.244.0.0/24|10.244.$1.0/24|" "$STATE/$file" >"$folder/$file"
  done
  enter --net ip route replace "10.244.$1.0/24" via "$WORKERS.1$1"
  power_on "$1"
  wait_for 60 worker_ctr "$1" version
  copy_images "$1"
  touch "$folder/has-images"
  worker_volumes "$1" | enter --net kubectl create -f - >/dev/null
  wait_for 120 enter --net kubectl wait --for=condition=Ready "node/node$1" --timeout=1s
}

copy_images() { # NUMBER
  local images
  mapfile -t images < <(node_ctr images list -q | grep -E '^(localhost/(pause:|kubectl-pg:dev)|docker.io/library/postgres:1)')
  node_ctr images export - "${images[@]}" | worker_ctr "$1" images import --no-unpack - >/dev/null
}

worker_volumes() { # NUMBER
  local i
  for i in $(seq "$VOLUMES_OF_A_WORKER"); do
    volume "node$1-$i" "$(worker_folder "$1")/volumes/$i" "node$1"
  done
}

remove_worker() { # NUMBER
  power_off "$1"
  enter --net kubectl delete node "node$1" --ignore-not-found >/dev/null
  enter --net kubectl delete pods --all-namespaces --field-selector "spec.nodeName=node$1" --force >/dev/null 2>&1
  enter --net kubectl delete pv --selector "node=node$1" --wait=false >/dev/null
  rm -rf --one-file-system "$(worker_folder "$1")"
}

# The controller, the Jobs and the clusters then all run on nodes that can be lost.
use_workers() { # COUNT
  local number pids=()
  for number in $(seq "$1"); do
    add_worker "$number" &
    pids+=($!)
  done
  for number in "${pids[@]}"; do wait "$number"; done
  enter --net kubectl cordon node >/dev/null
}

worker_command() { # VERB NUMBER
  [[ $2 == [1-9] ]] || usage
  case $1 in
    add | remove) "$1_worker" "$2" ;;
    power-off | power-on | partition | heal | freeze | thaw) "${1/-/_}" "$2" ;;
    *) usage ;;
  esac
}
