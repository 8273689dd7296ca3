# A node behind a company proxy that pulls through a mirror.
apiVersion: kubetend/v1
kind: NodeConfig
proxy:
  http: http://proxy.example.com:3128
  https: http://proxy.example.com:3128
  noProxy: [.example.com, 192.0.2.0/24]
registries:
  docker.io:
    mirrors:
      - url: https://mirror.example.com
        caFile: /etc/kubetend/company-ca.pem
        # username: edge
        # passwordFile: /etc/kubetend/mirror-password
artifacts:
  mirror: https://files.example.com/kubetend
