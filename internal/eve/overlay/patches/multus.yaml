# Multus goes into k3s's folders, and wraps the network that each node describes in eve.d.
spec:
  template:
    spec:
      containers:
        - name: kube-multus
          args:
            - --multus-conf-file=auto
            - --multus-autoconfig-dir=/host/etc/cni/net.d/eve.d
            - --cni-conf-dir=/host/etc/cni/net.d
            - --multus-kubeconfig-file-host=/var/lib/rancher/k3s/agent/etc/cni/net.d/multus.d/multus.kubeconfig
            - --additional-bin-dir=/var/lib/cni/bin
            - --cleanup-config-on-exit=true
      volumes:
        - {name: cni, hostPath: {path: /var/lib/rancher/k3s/agent/etc/cni/net.d}}
        - {name: cnibin, hostPath: {path: /var/lib/rancher/k3s/data/cni}}
