version: v0.36.0
until: {v1.34: v0.34.0}
options: [policy, namespaces, schedule]
files:
  rbac.yaml:
    url: https://raw.githubusercontent.com/kubernetes-sigs/descheduler/VERSION/kubernetes/base/rbac.yaml
    sha256:
      v0.34.0: f5a8eaedd215434dd4089b7f9aa3c0e71a1cd51ff24a14a53049c91e7d62f135
      v0.36.0: cf00874a8ff4b1ee4cd8d4ba4651e42178d9fb0f89bc0ed2f647efcb5db45eef
  cronjob.yaml:
    url: https://raw.githubusercontent.com/kubernetes-sigs/descheduler/VERSION/kubernetes/cronjob/cronjob.yaml
    sha256:
      v0.34.0: 834b2f4a8774f4a24e2fdd9882bf19c61284c86a2c75ceb666bb898b6c8aea6b
      v0.36.0: 316f10eda883dbadffa75dd8ffc43398a4bf070a5db033bbf43b3d391d036d2a
---
stages:
  - files: [rbac.yaml, cronjob.yaml]
    objects:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: descheduler-policy-configmap, namespace: kube-system}
        data:
          {{- if .Policy}}
          policy.yaml: {{json .Policy}}
          {{- else}}
          policy.yaml: |
            apiVersion: descheduler/v1alpha2
            kind: DeschedulerPolicy
            profiles:
              - name: kubetend
                plugins:
                  deschedule: {enabled: [RemovePodsViolatingNodeAffinity]}
                pluginConfig:
                  - name: RemovePodsViolatingNodeAffinity
                    args:
                      nodeAffinityType: [preferredDuringSchedulingIgnoredDuringExecution]
                      {{- with .Namespaces}}
                      namespaces: {include: {{json .}}}
                      {{- end}}
          {{- end}}
images:
  registry.k8s.io/descheduler/descheduler: registry.k8s.io/descheduler/descheduler:{{.Version}}
patches:
  # These let it read Secrets, which only a policy with Prometheus needs.
  - {kind: Role, name: descheduler-role, patch: "$patch: delete"}
  - {kind: RoleBinding, name: descheduler-role-binding, patch: "$patch: delete"}
  {{- if eq .Schedule "off"}}
  - {kind: CronJob, patch: "$patch: delete"}
  {{- else}}
  - kind: CronJob
    patch: |
      spec: {schedule: {{json (or .Schedule "*/10 * * * *")}}}
  {{- end}}
