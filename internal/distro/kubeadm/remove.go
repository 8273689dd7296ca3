package kubeadm

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/durable"
	"github.com/kubetend/kubetend/internal/host"
	"github.com/kubetend/kubetend/internal/podnet"
)

// identity lists the files that make a host a node of one cluster.
func identity(site distro.Site) []string {
	var paths []string
	for _, pod := range staticPods() {
		paths = append(paths, pod.manifest())
	}
	return slices.Concat(paths, credentialFiles(), kubeconfigs(),
		[]string{etcdMemberDir(site.Config), kubeletConf, kubeletConfig, kubeletPKI, cpuManagerState, memoryManagerState})
}

// SetAside implements [distro.Driver]. Each file keeps its path below dir.
func (Driver) SetAside(site distro.Site, dir string) error {
	for _, path := range identity(site) {
		if err := host.MoveAside(path, filepath.Join(dir, path)); err != nil {
			return err
		}
	}
	return nil
}

// PutBack implements [distro.Driver].
func (Driver) PutBack(site distro.Site, dir string) error {
	for _, path := range identity(site) {
		if exists(path) {
			continue
		}
		if err := host.MoveAside(filepath.Join(dir, path), path); err != nil {
			return err
		}
	}
	return nil
}

// Remove implements [distro.Driver]. It names what kubelet makes, because
// operators keep files of their own in the same folders.
func (Driver) Remove(ctx context.Context, site distro.Site) error {
	paths := []string{"/var/log/pods", "/var/log/containers"}
	for _, name := range []string{
		"pods", "plugins", "plugins_registry", "device-plugins", "pod-resources", "checkpoints", "image_manager",
		"actuated_pods_state", "allocated_pods_state", "dra_manager_state", "graceful_node_shutdown_state",
		"kubeadm-flags.env", "instance-config.yaml",
	} {
		paths = append(paths, filepath.Join(kubeletDir, name))
	}
	errs := []error{podnet.RemoveProxyRules(ctx)}
	for _, path := range paths {
		// RemoveTree stops at any mount that would not go.
		errs = append(errs, host.Unmount(path), host.RemoveTree(path))
	}
	const volumePlugins = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
	for _, dir := range []string{
		filepath.Dir(etcdCA.cert()), pkiDir, manifestDir, kubernetesDir, kubeletDir, filepath.Dir(etcdMemberDir(site.Config)),
		volumePlugins, filepath.Dir(volumePlugins), "/usr/libexec/kubernetes/kubelet-plugins", "/usr/libexec/kubernetes",
	} {
		errs = append(errs, durable.RemoveIfEmpty(dir))
	}
	return errors.Join(errs...)
}
