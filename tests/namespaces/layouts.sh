# shellcheck shell=bash disable=SC2016,SC1003
# Each distribution's files and processes. RESOLV is the resolver file that its kubelet is told to hand out.
BRIDGE='{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}}]}'
HEADER=$'apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration'
SOCKET=--container-runtime-endpoint=unix://

put() { mkdir -p "${1%/*}"; printf '%s\n' "${@:2}" >"$1"; }
credentials() { put "$1" 'kind: Config'; }
yaml_config() { put "$1" "$HEADER" 'clusterDNS: [10.96.0.10]' "resolvConf: $RESOLV"; }
# cni CONFIG-FOLDER PLUGIN-FOLDER
cni() { put "$1/10-bridge.conflist" "$BRIDGE"; mkdir -p "$2"; cp /opt/plugins/* "$2"; }
containerd_config() {
  put "$1" 'version = 2' '[plugins."io.containerd.grpc.v1.cri".cni]' "conf_dir = \"$2\"" "bin_dir = \"$3\""
  cni "$2" "$3"
}
# start NAME ARGUMENT...: a process that only sleeps.
start() {
  put "/run/bin/$1" '#!/bin/sh' 'sleep 1000000'
  chmod +x "/run/bin/$1"
  setsid "/run/bin/$1" "${@:2}" </dev/null &>/dev/null &
  until [[ $(<"/proc/$!/comm") == "$1" ]]; do sleep 0.01; done
}
# start_wiped PROGRAM TITLE: as k3s, which leaves only a title of its command line.
start_wiped() {
  install -D /bin/cat "$1"
  (exec -a "$2" "$1" < <(sleep 1000000)) &>/dev/null &
  until [[ $(<"/proc/$!/comm") == "${1##*/}" ]]; do sleep 0.01; done
}
stock_containerd() { cni /etc/cni/net.d /opt/cni/bin; put /etc/containerd/config.toml 'version = 2'; start containerd; }

kubeadm() {
  credentials /etc/kubernetes/kubelet.conf
  yaml_config /var/lib/kubelet/config.yaml
  stock_containerd
  start kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml
}
kind() { [[ -d /kind ]] || mkdir /kind; kubeadm; }
minikube() { mkdir -p /var/lib/minikube; kind; }
usernetes() { [[ -d /usernetes ]] || mkdir /usernetes; kind; }

# k3s_files ROLE DATA-FOLDER
k3s_files() {
  credentials "$2/agent/kubelet.kubeconfig"
  put /etc/rancher/k3s/config.yaml "resolv-conf: \"$RESOLV\"" 'token: not-for-reports'
  containerd_config "$2/agent/etc/containerd/config.toml" "$2/agent/etc/cni/net.d" "$2/data/cni"
  start containerd -c "$2/agent/etc/containerd/config.toml" -a /run/k3s/containerd/containerd.sock
  start_wiped "$2/data/0a1b/bin/k3s-$1" "k3s $1"
}
k3s_in() { yaml_config "$2/agent/etc/kubelet.conf.d/00-k3s-defaults.conf"; k3s_files "$@"; }
k3s_server() { k3s_in server /var/lib/rancher/k3s; }
k3s_agent() { k3s_in agent /data/k3s; }
k3s_rootless() { k3s_in server /home/user/.rancher/k3s; }
# Before 1.32, kubelet's settings were flags inside the process. This one has them in its unit.
k3s_old() {
  put /etc/systemd/system/k3s.service '[Service]' 'ExecStart=/usr/local/bin/k3s \' '  server \' "  '--resolv-conf' \\" "  '$RESOLV' \\" ''
  k3s_files server /var/lib/rancher/k3s
  rm /etc/rancher/k3s/config.yaml
}

rke2() {
  local agent=/var/lib/rancher/rke2/agent
  credentials $agent/kubelet.kubeconfig
  put /etc/rancher/rke2/config.yaml 'server: https://192.0.2.1:9345' "resolv-conf: $RESOLV"
  yaml_config $agent/etc/kubelet.conf.d/00-rke2-defaults.conf
  containerd_config $agent/etc/containerd/config.toml /etc/cni/net.d /opt/cni/bin
  start containerd -c $agent/etc/containerd/config.toml
  start kubelet --config-dir=$agent/etc/kubelet.conf.d --kubeconfig=$agent/kubelet.kubeconfig $SOCKET/run/k3s/containerd/containerd.sock
}

k0s() {
  credentials /var/lib/k0s/kubelet.conf
  yaml_config /run/k0s/kubelet/config.yaml
  echo 'containerRuntimeEndpoint: unix:///run/k0s/containerd.sock' >>/run/k0s/kubelet/config.yaml
  put /etc/k0s/containerd.toml 'version = 2' 'imports = ["/run/k0s/containerd-cri.toml"]'
  containerd_config /run/k0s/containerd-cri.toml /etc/cni/net.d /opt/cni/bin
  start containerd --config=/etc/k0s/containerd.toml
  start kubelet --config=/run/k0s/kubelet/config.yaml --kubeconfig=/var/lib/k0s/kubelet.conf --root-dir=/var/lib/k0s/kubelet
}

microk8s() {
  local data=/var/snap/microk8s/7000
  credentials $data/credentials/kubelet.config
  ln -s 7000 /var/snap/microk8s/current
  put $data/args/kubelet '--kubeconfig=${SNAP_DATA}/credentials/kubelet.config' '--root-dir=${SNAP_COMMON}/var/lib/kubelet' \
    '--container-runtime-endpoint=${SNAP_COMMON}/run/containerd.sock' --cluster-dns=10.152.183.10 "--resolv-conf=$RESOLV"
  containerd_config $data/args/containerd.toml $data/args/cni-network $data/opt/cni/bin
  start containerd --config $data/args/containerd.toml
  start kubelite --kubelet-args-file=$data/args/kubelet --proxy-args-file=$data/args/kube-proxy
}

eks() {
  local config=/etc/kubernetes/kubelet/config.json
  local header='"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"'
  credentials /var/lib/kubelet/kubeconfig
  put $config "{$header," '"clusterDNS": ["10.100.0.10"]}'
  put $config.d/40-nodeadm.conf "{$header," "\"resolvConf\": \"$RESOLV\"}"
  stock_containerd
  start kubelet --config=$config --config-dir=$config.d --kubeconfig=/var/lib/kubelet/kubeconfig
}

aks() {
  credentials /var/lib/kubelet/kubeconfig
  put /etc/kubernetes/azure.json '{}'
  put /etc/default/kubelet "KUBELET_FLAGS=--cluster-dns=10.0.0.10 --resolv-conf=$RESOLV"
  put /etc/systemd/system/kubelet.service '[Service]' EnvironmentFile=/etc/default/kubelet \
    'ExecStart=/usr/local/bin/kubelet --kubeconfig /var/lib/kubelet/kubeconfig $KUBELET_FLAGS'
  stock_containerd
  start kubelet --kubeconfig /var/lib/kubelet/kubeconfig --cluster-dns=10.0.0.10 "--resolv-conf=$RESOLV"
}

gke() {
  credentials /var/lib/kubelet/kubeconfig
  yaml_config /home/kubernetes/kubelet-config.yaml
  containerd_config /etc/containerd/config.toml /etc/cni/net.d /home/kubernetes/bin
  start containerd
  start kubelet --config /home/kubernetes/kubelet-config.yaml --kubeconfig=/var/lib/kubelet/kubeconfig
}

openshift() {
  credentials /var/lib/kubelet/kubeconfig
  yaml_config /etc/kubernetes/kubelet.conf
  put /etc/crio/crio.conf.d/00-default '[crio.network]' 'network_dir = "/etc/kubernetes/cni/net.d/"' 'plugin_dirs = ["/var/lib/cni/bin"]'
  cni /etc/kubernetes/cni/net.d /var/lib/cni/bin
  start crio
  start kubelet --config=/etc/kubernetes/kubelet.conf --kubeconfig=/var/lib/kubelet/kubeconfig $SOCKET/var/run/crio/crio.sock
}

# A cluster of 2017: flags alone, Docker through the built-in dockershim, and the given network flags.
dockershim() {
  start dockerd
  start kubelet --api_servers=http://192.0.2.1:8080 --cluster_dns=172.17.114.114 --resolv-conf "$RESOLV" "$@"
}

# container NAME LAYOUT [UID]: a node with its own /etc, /run, /var/lib, network and processes, as root or as a user.
container() {
  local home=/srv/$1 as=()
  mkdir -p "$home"/{run,var/lib} /kind /opt/cni /home/user
  cp -a /etc "$home"
  cp -a /run/systemd "$home/run"
  if [[ ${3:-} ]]; then
    chown -R "$3" "$home" /opt/cni /home/user
    as=(setpriv --reuid "$3" --regid "$3" --clear-groups unshare -Ur)
  fi
  RESOLV=$RESOLV setsid "${as[@]}" unshare --mount --net --uts --pid --fork --mount-proc bash -ec "
    hostname $1; ip link set lo up
    for folder in /etc /run /var/lib; do mount --bind $home\$folder \$folder; done
    . /layouts.sh; $2; touch /run/ready; sleep 1000000" </dev/null &>>/run/spawned.log &
  until [[ -e $home/run/ready ]]; do kill -0 $! || { cat /run/spawned.log; return 1; }; sleep 0.05; done
}
