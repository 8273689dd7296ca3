version: v1.9.0
until: {v1.34: v1.7.3}
oneMinorAtATime: true
stall: 30m
after: [flannel, multus]
options: [featureGates, hostDevices, replicas]
files:
  kubevirt-operator.yaml:
    url: https://github.com/kubevirt/kubevirt/releases/download/VERSION/kubevirt-operator.yaml
host:
  paths:
    - {name: /dev/kvm, for: virtual machines, optional: true, remedy: Turn virtualization on in the firmware.}
  modules:
    - {name: tun, for: the networks of virtual machines}
    - {name: vhost_net, for: the networks of virtual machines, optional: true}
---
stages:
  - files: [kubevirt-operator.yaml]
  - objects:
      - apiVersion: kubevirt.io/v1
        kind: KubeVirt
        metadata: {name: kubevirt, namespace: kubevirt}
        spec:
          imagePullPolicy: IfNotPresent
          uninstallStrategy: BlockUninstallIfWorkloadsExist
          configuration:
            developerConfiguration:
              featureGates: [{{range .FeatureGates}}{{json .}}, {{end}}]
            permittedHostDevices:
              pciHostDevices: [{{range .HostDevices}}{{if eq .Type "pci"}}{pciVendorSelector: {{json .Selector}}, resourceName: {{json .Resource}}}, {{end}}{{end}}]
              mediatedDevices: [{{range .HostDevices}}{{if eq .Type "mediated"}}{mdevNameSelector: {{json .Selector}}, resourceName: {{json .Resource}}}, {{end}}{{end}}]
              usb: [{{range .HostDevices}}{{if eq .Type "usb"}}{{$id := cut .Selector ":"}}{resourceName: {{json .Resource}}, selectors: [{vendor: {{json (index $id 0)}}, product: {{json (index $id 1)}}}]}, {{end}}{{end}}]
          infra:
            replicas: {{.Scale}}
            {{- if .TieBreakers}}
            nodePlacement: {nodeSelector: {kubetend.io/workloads: "true"}}
          workloads:
            nodePlacement: {nodeSelector: {kubetend.io/workloads: "true"}}
            {{- end}}
patches:
  - kind: Deployment
    name: virt-operator
    patch: |
      spec:
        replicas: {{.Scale}}
        {{- if .TieBreakers}}
        template: {spec: {nodeSelector: {kubetend.io/workloads: "true"}}}
        {{- end}}
ready:
  - {kind: KubeVirt, field: status.phase, equals: Deployed}
  - {kind: KubeVirt, field: status.observedKubeVirtVersion, equals: {{json .Version}}, ifSet: true}
siblings: [virt-api, virt-controller, virt-handler, virt-launcher, virt-exportproxy, virt-exportserver]
{{- if .Absent}}
leftovers:
  - {apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.subresources.kubevirt.io}}
  - {apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1alpha3.subresources.kubevirt.io}}
  - {apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: virt-api-mutator}}
  - {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: virt-api-validator}}
  - {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: virt-operator-validator}}
{{- end}}
