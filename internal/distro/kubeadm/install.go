package kubeadm

import (
	"cmp"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubetend/kubetend/internal/apiproxy"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/durable"
	"github.com/kubetend/kubetend/internal/problem"
)

// rendering implements [distro.Files].
type rendering struct {
	files tree
	site  distro.Site
}

// Install implements [distro.Files]. The order matters if it is cut: roots of
// trust come before what they sign, and manifests after all that they name.
func (r rendering) Install() error {
	if err := apiproxy.WriteBackends(backendsFile, apiproxy.Backends{Local: localAPI(r.site)}); err != nil {
		return err
	}
	paths := slices.SortedFunc(maps.Keys(r.files), func(a, b string) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b))
	})
	for _, path := range paths {
		if err := install(path, r.files[path]); err != nil {
			return err
		}
	}
	return nil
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

// Damaged implements [distro.Driver].
func (Driver) Damaged(site distro.Site, member bool) ([]string, error) {
	// Given an empty folder, etcd would found a new cluster under the old name.
	data := etcdMemberDir(site.Config)
	if member && !exists(data) {
		return nil, &problem.Problem{
			Code: CodeDatastoreMissing, Severity: problem.Error,
			Message: "etcd's data is gone from " + data,
			Remedy:  "mount or restore it (host.waitFor.mounts waits for a late disk), or start afresh with 'kubetend reset'",
		}
	}
	damaged := readLive().untrusted()
	for _, pod := range staticPods() {
		if _, err := parseManifest(readTree(pod.manifest())[pod.manifest()]); err != nil {
			damaged = append(damaged, pod.manifest())
		}
	}
	for _, path := range []string{kubeletConfig, backendsFile} {
		if info, err := os.Stat(path); err != nil || info.Size() == 0 {
			damaged = append(damaged, path)
		}
	}
	// kubelet makes its serving pair without syncing it, and does not start on empty files.
	const serving keyPair = kubeletPKI + "/kubelet"
	for _, path := range []string{serving.cert(), serving.key()} {
		if info, err := os.Stat(path); err == nil && info.Size() == 0 {
			return append(damaged, serving.cert(), serving.key()), nil
		}
	}
	return damaged, nil
}
