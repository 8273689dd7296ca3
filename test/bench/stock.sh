#!/bin/bash
# Stock kubeadm on a lab host, by its manual. Settings differ from the defaults
# only where the lab's hosts need it. The first argument names a function.
set -euo pipefail

unpack() {
  local bundle=/srv/bundles/$1.tar
  [ -e "$bundle" ] || bundle=/srv/bundles/default.tar
  mkdir -p "/opt/$1"
  tar -C "/opt/$1" -xf "$bundle"
  chmod +x "/opt/$1"/kube{adm,let,ctl}
}

# Both sides run the same runtime: the bundle's, if it has one.
install_runtime() {
  local dir=/opt/$1
  compgen -G "$dir/runc.*" >/dev/null || return 0
  tar -C /usr/local -xf "$(ls -v "$dir"/containerd-*.tar.gz | tail -1)"
  install "$dir"/runc.* /usr/local/sbin/runc
  tar -C /usr/lib/cni -xf "$dir"/cni-plugins-*.tgz
}

# prepare VERSION ADDRESS does what packages and a provisioning tool would.
prepare() {
  local version=$1 address=$2
  unpack "$version"
  install_runtime "$version"
  ln -sf "/opt/$version"/kube{adm,let,ctl} /usr/local/bin/
  mkdir -p /etc/containerd /etc/cni/net.d /etc/stock
  kubeadm certs certificate-key >/etc/stock/key

  cat >/etc/containerd/config.toml <<EOF
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$(kubeadm config images list --kubernetes-version "$version" | grep /pause:)"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni.bin_dir = "/usr/lib/cni"
EOF
  # A host's pods have 10.244.N.0/24, where N ends its own address.
  cat >/etc/cni/net.d/10-pods.conflist <<EOF
{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [{
    "type": "bridge",
    "bridge": "cni0",
    "isDefaultGateway": true,
    "ipam": {"type": "host-local", "subnet": "10.244.${address##*.}.0/24"}
  }]
}
EOF
  for n in 11 12 13; do
    [ "$n" = "${address##*.}" ] || echo "route add 10.244.$n.0/24 via ${address%.*}.$n"
  done >/etc/stock/routes

  cat >/etc/stock/kubeadm.yaml <<EOF
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
certificateKey: "$(cat /etc/stock/key)"
nodeRegistration:
  taints: []
  ignorePreflightErrors: [SystemVerification]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $version
controlPlaneEndpoint: $address:6443
networking:
  podSubnet: 10.244.0.0/16
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failCgroupV1: false
oomScoreAdj: 0
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
oomScoreAdj: 0
conntrack:
  maxPerCore: 0
EOF
}

# boot stands in for systemd.
boot() {
  mount --make-rshared /
  echo 1 >/proc/sys/net/ipv4/ip_forward
  ip -batch /etc/stock/routes
  setsid containerd &>>/var/log/containerd.log &
  until [ -S /run/containerd/containerd.sock ]; do sleep 0.02; done
  setsid "$0" keep_kubelet &>>/var/log/kubelet.log &
}

# keep_kubelet is kubeadm's unit, without its ten seconds between starts.
keep_kubelet() {
  local dir=/var/lib/kubelet
  while :; do
    if [ -s $dir/config.yaml ] && [ -s $dir/kubeadm-flags.env ]; then
      source $dir/kubeadm-flags.env
      kubelet --config=$dir/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
        --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS || echo "kubelet ended with status $?"
    fi
    sleep 0.1
  done
}

import_images() { ctr --namespace k8s.io images import "/opt/$1/images.tar" >&2; }

load() {
  boot
  import_images "$1"
}

init() {
  load "$1"
  kubeadm init --config /etc/stock/kubeadm.yaml "${@:2}" >&2
}

# found prints the command by which other control planes join.
found() {
  init "$1" --upload-certs
  echo "$(kubeadm token create --print-join-command --certificate-key "$(cat /etc/stock/key)") --ignore-preflight-errors SystemVerification"
}

# A lone node is not drained, as its pods have nowhere to go.
upgrade() {
  unpack "$1"
  import_images "$1"
  ln -sf "/opt/$1/kubeadm" /usr/local/bin/
  kubeadm upgrade apply "$1" --yes
  ln -sf "/opt/$1"/kube{let,ctl} /usr/local/bin/
  pkill -x kubelet
}

"$@"
