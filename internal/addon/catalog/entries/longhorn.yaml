version: v1.12.1
until: {v1.34: v1.10.2}
oneMinorAtATime: true
stall: 30m
after: [flannel, multus]
options: [disk, settings, storageClasses]
files:
  longhorn.yaml:
    url: https://raw.githubusercontent.com/longhorn/longhorn/VERSION/deploy/longhorn.yaml
    sha256:
      v1.9.1: 83bee814bcdb030cc1626c6559c001f053ab0075ff14e71d0231527c24346a75
      v1.10.2: 625132c04d752d537c77605a5c484921cbae7e9c81b233ca18b3db9c3df0ea92
      v1.11.3: 67ae1baa5f7121dc0aa55f0be9463c96dd65fefc5b1e5f5474de77b5ff2d9435
      v1.12.1: 41648963af867ac1d0c85755fb53cf61cacd57c9bb22e1942e3fb0439eeb04fd
  uninstall.yaml:
    teardown: true
    url: https://raw.githubusercontent.com/longhorn/longhorn/VERSION/uninstall/uninstall.yaml
    sha256:
      v1.9.1: 1b73fcc1ba62dc5c83b9346f5d0b3816b45cbf2f11a08a79c5e952030f3539e3
      v1.10.2: ae757dc201af633cda514c3ea606ffca1e7a2e46d47befc8c4f281411a852313
      v1.11.3: dddee9435d91efefa6de92070d26344ba7df36b957e15184a0c7286351dac363
      v1.12.1: 98ff61dd1878ee31ea367b38106af2bad27ab76479a785cbb41edf599fdca664
host:
  memoryGiB: 4
  programs:
    - {name: iscsiadm, for: every volume, remedy: "Install open-iscsi or iscsi-initiator-utils, and enable iscsid."}
    - {name: mount.nfs, for: shared volumes, optional: true, remedy: Install nfs-common or nfs-utils.}
  modules:
    - {name: iscsi_tcp, for: every volume}
    - {name: dm_crypt, for: encrypted volumes, optional: true}
  conflicts:
    - process: multipathd
      harm: claims the devices of its volumes, which then fail to mount as busy
      config: [/etc/multipath.conf, /etc/multipath/conf.d/*.conf]
      exemption: blacklist
      remedy: 'Disable multipathd if the host has no multipath storage. Otherwise add blacklist { device { vendor "IET" product "VIRTUAL-DISK" } } to /etc/multipath.conf, and restart it.'
---
stages:
  - files: [longhorn.yaml]
    objects:
      {{- range $name, $replicas := .StorageClasses}}
      - apiVersion: storage.k8s.io/v1
        kind: StorageClass
        metadata: {name: {{json $name}}}
        provisioner: driver.longhorn.io
        allowVolumeExpansion: true
        reclaimPolicy: Delete
        volumeBindingMode: Immediate
        parameters:
          numberOfReplicas: "{{$replicas}}"
          recurringJobSelector: '[{"name":"default","isGroup":true}]'
      {{- end}}
teardown:
  files: [uninstall.yaml]
# The selector is there from the start, as Longhorn changes it only while no volume is attached.
{{- $settings := dict
  "system-managed-components-node-selector" "kubetend.io/workloads:true"
  "create-default-disk-labeled-nodes" (ne .Disk "")
  "concurrent-automatic-engine-upgrade-per-node-limit" 1}}
patches:
  - kind: ConfigMap
    name: longhorn-default-setting
    patch: |
      data:
        default-setting.yaml: {{amend "longhorn.yaml" "longhorn-default-setting" "default-setting.yaml" $settings .Settings | yaml | json}}
  - kind: DaemonSet
    patch: &keep-off |
      spec: {template: {spec: {nodeSelector: {kubetend.io/workloads: "true"}}}}
  - kind: Deployment
    patch: *keep-off
  - kind: Deployment
    name: longhorn-driver-deployer
    patch: |
      spec:
        template:
          spec:
            containers:
              - name: longhorn-driver-deployer
                env:
                  {{- range list "ATTACHER" "PROVISIONER" "RESIZER" "SNAPSHOTTER"}}
                  - {name: CSI_{{.}}_REPLICA_COUNT, value: "{{$.Scale}}"}
                  {{- end}}
