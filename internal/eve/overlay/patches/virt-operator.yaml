# On EVE, Kubernetes itself runs in a container.
spec:
  template:
    spec:
      containers:
        - name: virt-operator
          env: [{name: KV_IO_EXTRA_ENV_VIRT_IN_CONTAINER, value: "true"}]
