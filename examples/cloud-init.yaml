#cloud-config
# User data that makes a machine a node at its first boot. Put your tarball's
# address and its line of SHA256SUMS in the script.
write_files:
  - path: /etc/kubetend/node.yaml
    permissions: "0600"
    content: |
      apiVersion: kubetend/v1
      kind: NodeConfig
      labels:
        site: north
      # To join a cluster, write a token to this file too:
      # role: worker
      # join: {tokenFile: /etc/kubetend/token}

runcmd:
  - |
    set -e
    url=https://files.example.com/kubetend_1.0.0_linux_amd64.tar.gz
    sha256=PUT-THE-DIGEST-HERE
    tarball=$(mktemp)
    curl --fail --location --retry 10 --output "$tarball" "$url"
    echo "$sha256  $tarball" | sha256sum -c
    tar -xzf "$tarball" -C /usr/local --strip-components=1 --no-overwrite-dir
    rm "$tarball"
  - [/usr/local/bin/kubetend, up, --timeout, 20m]
