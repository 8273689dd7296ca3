#!/bin/bash
# Copies a bundle, with one more image of random bytes in a single layer.
set -euo pipefail
from=$1 to=$2 image=$3 megabytes=$4 arch=$5

work=$(mktemp -d -p /root)
cd "$work"
tar -xf "$from"
mkdir images
mv images.tar images/

head -c "${megabytes}MB" /dev/urandom >random
tar --remove-files -cf layer.tar random
read -r digest _ < <(sha256sum layer.tar)
cat >config.json <<EOF
{"os": "linux", "architecture": "$arch", "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
EOF
cat >manifest.json <<EOF
[{"Config": "config.json", "RepoTags": ["$image"], "Layers": ["layer.tar"]}]
EOF
tar --remove-files -cf images/large.tar manifest.json config.json layer.tar

chmod +x kube{adm,let,ctl}
kubetend bundle create "$to" --from "$work"
rm -r "$work"
