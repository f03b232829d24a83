# shellcheck shell=bash
# The node: its configuration files, its processes and its volumes.

write_config() {
  cd "$STATE" || exit
  local token curve=ec_paramgen_curve:P-256
  openssl req -x509 -newkey ec -pkeyopt $curve -nodes -days 365 -subj /CN=testbed -keyout ca.key -out ca.crt 2>/dev/null
  openssl ecparam -genkey -name prime256v1 -noout -out sa.key
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
clusters: [{name: testbed, cluster: {server: "https://$NODE_IP:6443", certificate-authority: $STATE/ca.crt}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: testbed, context: {cluster: testbed, user: admin}}]
current-context: testbed
END
  # rustls refuses a CA certificate as a server's own, so the server gets a leaf.
  openssl req -new -newkey ec -pkeyopt $curve -nodes -subj /CN=kube-apiserver -keyout tls.key 2>/dev/null |
    openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -days 365 -out tls.crt 2>/dev/null \
      -extfile <(echo "subjectAltName=IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc")

  mkdir -p cni log s3/backups
  cat >cni/10-bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "dataDir": "$STATE/ipam",
  "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  # restrict_oom_score_adj: without CAP_SYS_RESOURCE, runc cannot lower a pod's OOM score.
  cat >containerd.toml <<END
version = 2
root = "$STATE/containerd"
state = "/run/containerd"
[grpc]
address = "$STATE/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "$STATE/cni"
END
  # Image collection is off, since a collected image could not be pulled again.
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$STATE/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
featureGates: {KubeletInUserNamespace: true}
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
podLogsDir: $STATE/pod-logs
END
  cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    users: ["system:serviceaccount:kubectl-pg-system:pg-controller"]
    verbs: [create, update, patch, delete]
END
  cat >Corefile <<END
cluster.local:53 {
  bind $NODE_IP
  kubernetes cluster.local {
    kubeconfig $STATE/kubeconfig testbed
    ttl 2
  }
}
END
}

start() { # PROGRAM ARGUMENT...
  "$@" >"log/$1.log" 2>&1 &
}

start_network() {
  ip link set lo up
  ip link add cni0 address 02:00:0a:f4:00:01 type bridge
  ip addr add "$NODE_IP/24" dev cni0
  ip link set cni0 up
}

prepare_kernel() {
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
  # The kubelet would set these for the whole machine; it gets stand-ins.
  for key in vm/overcommit_memory kernel/panic kernel/panic_on_oops; do
    cat "/proc/sys/$key" >"/run/${key##*/}"
    mount --bind "/run/${key##*/}" "/proc/sys/$key"
  done
}

start_proxy() { # NODE
  start kube-proxy --kubeconfig "$STATE/kubeconfig" --hostname-override "$1" --cluster-cidr 10.244.0.0/16 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
}

start_minio() {
  MINIO_ROOT_USER=testbed MINIO_ROOT_PASSWORD=testbed-secret MINIO_UPDATE=off MINIO_BROWSER=off MINIO_DOMAIN=s3.test \
    MINIO_KMS_SECRET_KEY="testbed:$(openssl rand -base64 32)" \
    start minio server s3 --address "$NODE_IP:9000"
}

run_until_stopped() {
  trap exit TERM
  while :; do sleep 3600 & wait $!; done
}

# PID 1 of a testbed that has only MinIO.
minio_node() {
  cd "$STATE" || exit
  start_network
  GOGC=400 start_minio
  run_until_stopped
}

# PID 1 of the cluster's namespaces: when it ends, every component, pod and mount ends with it.
node() {
  cd "$STATE" || exit
  mount -t tmpfs tmpfs /run
  mount --make-rshared /
  start_network
  ip route add 10.96.0.0/16 dev cni0
  prepare_kernel
  ip link add workers address 02:00:0a:f5:00:01 up type bridge
  ip addr add "$WORKERS.1/24" dev workers
  # Cores are scarcer than memory.
  [[ -n $STOCK ]] || export GOGC=400
  start etcd --data-dir /run/etcd
  start containerd --config containerd.toml
  start_minio
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NODE_IP" \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --client-ca-file ca.crt \
    --authorization-mode RBAC --service-cluster-ip-range 10.96.0.0/16 --allow-privileged \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --audit-policy-file audit.yaml --audit-log-path log/controller-writes.json \
    --service-account-key-file sa.key --service-account-signing-key-file sa.key \
    --service-account-issuer https://kubernetes.default.svc --kubelet-preferred-address-types InternalIP
  wait_for 90 kubectl get --raw /readyz
  start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --root-ca-file ca.crt --service-account-private-key-file sa.key \
    --flex-volume-plugin-dir /run/flex
  start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  start kubelet --kubeconfig kubeconfig --config kubelet.yaml --root-dir "$STATE/kubelet" \
    --cert-dir "$STATE/kubelet-pki" --hostname-override node --node-ip "$NODE_IP"
  start_proxy node
  start coredns -conf Corefile
  run_until_stopped
}

# A default StorageClass over a pool of local volumes, which honour fsGroup as cloud disks do.
volumes() {
  cat <<END
{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "kubernetes.io/no-provisioner",
 "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
 "volumeBindingMode": "WaitForFirstConsumer", "allowVolumeExpansion": true}
END
  for i in $(seq 100); do volume "local-$i" "$STATE/volumes/$i" node; done
}

volume() { # NAME FOLDER NODE
  mkdir -p "$2"
  cat <<END
{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "$1", "labels": {"node": "$3"}},
 "spec": {"storageClassName": "standard", "capacity": {"storage": "1Ti"}, "accessModes": ["ReadWriteOnce"],
  "local": {"path": "$2"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions":
   [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["$3"]}]}]}}}}
END
}
