apiVersion: v1
kind: Namespace
metadata: {name: eve-kube-app}
