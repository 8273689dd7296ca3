package kubeadm

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/distro"
)

// Install implements [distro.Files].
func (t tree) Install(node distro.Node) error { return t.installWith(node, install) }

// installWith installs in an order that is safe to interrupt: CAs before the certificates that they
// sign, and manifests after the files that they refer to.
func (t tree) installWith(node distro.Node, install func(path string, data []byte) error) error {
	t = maps.Clone(t)
	if err := errors.Join(t.finishManifests(node), dropOutdatedManagerState(node.Config), t.keepEdits()); err != nil {
		return err
	}
	if node.Cluster.Learner {
		// kubelet would create the folder world-readable.
		if err := durable.MkdirAll(filepath.Dir(etcdMemberDir(node.Config)), 0o700); err != nil {
			return err
		}
	}
	paths := slices.SortedFunc(maps.Keys(t), func(a, b string) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b))
	})
	for _, path := range paths {
		if err := install(path, t[path]); err != nil {
			return err
		}
	}
	return errors.Join(t.keepCopies(), removeUnwanted(node))
}

func removeUnwanted(node distro.Node) (err error) {
	paths := []string{nextAPIServer}
	if node.Cluster.Learner {
		for _, pod := range staticPods()[1:] {
			paths = append(paths, pod.manifest())
		}
	}
	if node.Renew {
		// kubelet makes these when they are missing, and never renews them.
		paths = append(paths, kubeletServerPair.cert(), kubeletServerPair.key())
	}
	for _, path := range paths {
		err = errors.Join(err, durable.Remove(path))
	}
	return err
}

func rank(path string) int {
	switch {
	case slices.ContainsFunc(authorities(), func(ca keyPair) bool { return path == ca.cert() || path == ca.key() }):
		return 0
	case filepath.Dir(path) == manifestDir:
		return 2
	default:
		return 1
	}
}

func install(path string, data []byte) error {
	mode := fs.FileMode(0o600)
	if strings.HasSuffix(path, ".crt") {
		mode = 0o644
	}
	if path != kubeletClientCert {
		return durable.WriteFile(path, data, mode)
	}
	// kubelet rotates its certificate by moving this link, and refuses a plain file.
	const first = kubeletPKI + "/kubelet-client-kubetend.pem"
	if err := durable.WriteFile(first, data, mode); err != nil {
		return err
	}
	return durable.Symlink(first, path)
}
