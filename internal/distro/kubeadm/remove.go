package kubeadm

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/distro"
)

// identity lists the files that make a host a node of one cluster.
func identity(node distro.Node) []string {
	var paths []string
	for _, pod := range staticPods() {
		paths = append(paths, pod.manifest())
	}
	return slices.Concat(paths, credentialFiles(), kubeconfigs(),
		[]string{etcdMemberDir(node.Config), kubeletConf, kubeletConfig, kubeletPKI, keyCopyDir}, distro.KubeletState())
}

// SetAside implements [distro.Driver].
func (Driver) SetAside(node distro.Node, dir string) error {
	return distro.SetAside(identity(node), dir)
}

// PutBack implements [distro.Driver].
func (Driver) PutBack(node distro.Node, dir string) error { return distro.PutBack(identity(node), dir) }

// Remove implements [distro.Driver].
func (Driver) Remove(ctx context.Context, node distro.Node) error {
	errs := []error{distro.RemoveKubelet(ctx)}
	for _, dir := range []string{filepath.Dir(etcdCA.cert()), pkiDir, manifestDir, kubernetesDir, filepath.Dir(etcdMemberDir(node.Config))} {
		errs = append(errs, durable.RemoveIfEmpty(dir))
	}
	return errors.Join(errs...)
}
