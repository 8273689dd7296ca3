# Component flags, and kubeadm's own documents for what NodeConfig has no key for.
apiVersion: kubetend/v1
kind: NodeConfig
components:
  apiServer:
    args:
      profiling: false
      event-ttl: 30m
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: north
etcd:
  local:
    extraArgs:
      - name: heartbeat-interval
        value: "250"
      - name: election-timeout
        value: "2500"
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
maxPods: 60
shutdownGracePeriod: 30s
systemReserved:
  memory: 256Mi
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: nftables
