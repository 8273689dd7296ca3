# IPv4 and IPv6 side by side, with the API also reachable by name.
apiVersion: kubetend/v1
kind: NodeConfig
network:
  address: 192.0.2.0/24
  podCIDRs: [10.244.0.0/16, "fd00:10:244::/56"]
  serviceCIDRs: [10.96.0.0/12, "fd00:10:96::/112"]
api:
  extraSANs: [edge-01.example.com]
taints:
  - key: example.com/dedicated
    value: video
    effect: PreferNoSchedule
