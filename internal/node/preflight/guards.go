package preflight

import (
	"context"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
)

// The checks in this file detect SELinux and NetworkManager, which can
// interfere with a node. kubetend never disables them.

func (n node) checkSELinux(context.Context) (problem.List, error) {
	const programs = layout.ArtifactDir + "/.*/bin(/.*)?"
	if strings.TrimSpace(n.text("sys/fs/selinux/enforce")) != "1" || strings.Contains(n.texts("etc/selinux/*/contexts/files/file_contexts.local"), layout.ArtifactDir) {
		return nil, nil
	}
	return warning("SELinux is enforcing, and has no labels for the node's programs and data", "No local file context names "+layout.ArtifactDir+".",
		"Install container-selinux, and run: semanage fcontext -a -t container_runtime_exec_t '"+programs+"' && "+
			"semanage fcontext -a -t container_file_t '/var/lib/etcd(/.*)?' && semanage fcontext -a -t container_file_t '/etc/kubernetes(/.*)?' && "+
			"restorecon -iR "+layout.ArtifactDir+" /var/lib/etcd /etc/kubernetes"), nil
}

func (n node) checkNetworkManager(context.Context) (problem.List, error) {
	running, err := n.processes()
	if !slices.ContainsFunc(running, func(p process) bool { return p.name == "NetworkManager" }) {
		return nil, err
	}
	if strings.Contains(n.texts("etc/NetworkManager/*.conf")+n.texts("etc/NetworkManager/conf.d/*.conf"), "interface-name:cni") {
		return nil, nil
	}
	return warning("NetworkManager may take over the links of the pod network", "Its config does not exempt them.",
		`Run: printf '[keyfile]\nunmanaged-devices+=interface-name:cni*;interface-name:flannel*\n' >/etc/NetworkManager/conf.d/kubetend.conf && nmcli general reload conf`), nil
}
