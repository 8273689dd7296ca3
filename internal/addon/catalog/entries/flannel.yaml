version: v0.28.11
until: {v1.34: v0.28.9}
cni: none
options: [backend, interface]
files:
  kube-flannel.yml:
    url: https://raw.githubusercontent.com/flannel-io/flannel/VERSION/Documentation/kube-flannel.yml
    sha256:
      v0.28.9: e875824be2f552b45711dbda91af81b17eb961d00025d914d9fef18fad8f09c0
      v0.28.11: ce933683a1bcb3c128f6530ab35a4938e997dbbedb79aca962add63189330fb3
host:
  modules:
    - {name: vxlan, for: its default backend, optional: true}
  ports:
    - {port: 8472/udp, backends: ["", vxlan], link: flannel.1}
    - {port: 51820/udp, backends: [wireguard], link: flannel-wg}
    - {port: 51821/udp, link: flannel-wg-v6}
---
{{- $v4 := dict "EnableIPv4" false}}{{$v6 := dict}}
{{- range .PodCIDRs}}
  {{- if .Addr.Is4}}{{$v4 = dict "Network" .}}{{else}}{{$v6 = dict "EnableIPv6" true "IPv6Network" .}}{{end}}
{{- end}}
stages:
  - files: [kube-flannel.yml]
images:
  ghcr.io/flannel-io/flannel: ghcr.io/flannel-io/flannel:{{.Version}}
patches:
  - kind: ConfigMap
    name: kube-flannel-cfg
    patch: |
      data:
        net-conf.json: {{amend "kube-flannel.yml" "kube-flannel-cfg" "net-conf.json" $v4 $v6 (dict "Backend" (dict "Type" (or .Backend "vxlan"))) | json | json}}
  # The pods read their config once, so they have to change with it.
  - kind: DaemonSet
    patch: |
      spec: {template: {metadata: {annotations: {kubetend.io/backend: {{json (or .Backend "vxlan")}}}}}}
  {{- with .Interface}}
  - kind: DaemonSet
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: {{json (print "--iface=" .)}}}
  {{- end}}
