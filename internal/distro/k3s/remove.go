package k3s

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/config"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/host/podnet"
)

// identity lists the files that make a host a node of one cluster.
func identity() []string {
	return slices.Concat(distro.KubeletState(), agentCredentials(), []string{
		databaseDir, tlsDir, credDir, serverToken, tokenFile, rotationFile, servedFile, keptAgentDir, keptPassword, passwordFile, adminConfig,
	})
}

// SetAside implements [distro.Driver].
func (Driver) SetAside(_ distro.Node, dir string) error { return distro.SetAside(identity(), dir) }

// PutBack implements [distro.Driver].
func (Driver) PutBack(_ distro.Node, dir string) error { return distro.PutBack(identity(), dir) }

// Remove implements [distro.Driver]. Operators' own manifests, images and
// templates stay, and so do the volumes of the local-path provisioner.
func (Driver) Remove(ctx context.Context, node distro.Node) error {
	paths := []string{ownDropIn, reservedDropIn, overrideDropIn, registriesFile, runDir}
	for dir, patterns := range map[string][]string{
		serverDir:                {"node-token", "agent-token", "kine.sock", "etc", "static/charts/traefik*"},
		serverDir + "/manifests": {"ccm.yaml", "coredns.yaml", "local-storage.yaml", "metrics-server", "rolebindings.yaml", "runtimes.yaml", "traefik.yaml"},
		agentDir:                 {"*.crt", "*.key", "*.kubeconfig"},
		agentDir + "/etc": {
			"*.json", "crictl.yaml", "flannel", "containerd/config.toml", "containerd/certs.d", "cni/net.d/10-flannel.conflist", "kubelet.conf.d/00-k3s-defaults.conf",
		},
	} {
		for _, pattern := range patterns {
			found, _ := filepath.Glob(filepath.Join(dir, pattern)) // The patterns are valid.
			paths = slices.Concat(paths, found)
		}
	}
	errs := []error{distro.RemoveKubelet(ctx), distro.RemoveTrees(paths...), removeUnpacked()}
	if node.Config.Network.CNI == config.CNIFlannel {
		errs = append(errs, podnet.RemoveFlannel(ctx))
	}
	// The volumes' folder is skipped, as an empty volume must stay. The CNI config folder stays too, as
	// a runtime that outlives k3s would not watch a recreated one.
	for _, dir := range []string{
		unpackDir, serverDir, configDir, filepath.Dir(passwordFile),
		agentDir + "/etc/containerd", agentDir + "/etc/kubelet.conf.d", agentDir + "/images", agentDir + "/pod-manifests",
	} {
		errs = append(errs, host.RemoveEmptyTree(dir))
	}
	return errors.Join(errs...)
}
