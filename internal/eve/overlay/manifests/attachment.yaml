apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: network-instance-attachment, namespace: eve-kube-app}
spec:
  config: '{"cniVersion": "0.3.1", "type": "eve-bridge"}'
