# In kube-init's place on EVE. The topics bring the name, the cluster and the add-ons.
apiVersion: kubetend/v1
kind: NodeConfig
distribution: k3s
eve:
  enabled: true
host:
  modules: [tun, vhost_net, fuse, iscsi_tcp, dm_crypt]
# EVE's management proxy serves image pulls, and CDI's imports at the anchor.
proxy:
  https: http://127.0.0.1:5443
  anchor: 169.254.100.1
