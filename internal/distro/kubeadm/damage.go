package kubeadm

import (
	"bytes"
	"crypto/tls"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/layout"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// CheckData implements [distro.Driver].
func (Driver) CheckData(node distro.Node, member bool) error {
	if data := etcdMemberDir(node.Config); member && node.Config.Role.Votes() && !node.Cluster.Learner && !host.Exists(data) {
		return &problem.Problem{
			Code: distro.CodeDatastoreMissing, Severity: problem.Error,
			Message: "etcd's data is gone from " + data,
			Remedy:  "mount or restore it (host.waitFor.mounts waits for a late disk), or start afresh with 'kubetend reset'",
		}
	}
	return nil
}

// Damaged implements [distro.Driver].
func (d Driver) Damaged(node distro.Node, member bool) ([]string, error) {
	if err := d.CheckData(node, member); err != nil {
		return nil, err
	}
	votes := node.Config.Role.Votes()
	live := readLive()
	damaged := live.damagedRoots(votes)
	// Without its CA, no certificate can be judged.
	if !slices.ContainsFunc(authorities(), func(ca keyPair) bool { return slices.Contains(damaged, ca.cert()) && !parses(live[ca.cert()]) }) {
		damaged = append(damaged, live.untrusted(votes)...)
	}
	for _, pod := range podsOf(node) {
		if _, err := parseManifest(readTree(pod.manifest())[pod.manifest()]); err != nil || cutShort(pod.manifest()) {
			damaged = append(damaged, pod.manifest())
		}
	}
	for _, path := range []string{kubeletConfig, kubeletConf} {
		if cutShort(path) && !slices.Contains(damaged, path) {
			damaged = append(damaged, path)
		}
	}
	return append(damaged, damagedKubeletServer()...), nil
}

// damagedKubeletServer lists kubelet's serving certificate and key if they are invalid. kubelet
// writes them without syncing, and does not start if they are damaged.
func damagedKubeletServer() []string {
	files := readTree(kubeletServerPair.cert(), kubeletServerPair.key())
	if pair, err := tls.X509KeyPair(files[kubeletServerPair.cert()], files[kubeletServerPair.key()]); len(files) == 2 && (err != nil || time.Now().After(pair.Leaf.NotAfter)) {
		return []string{kubeletServerPair.cert(), kubeletServerPair.key()}
	}
	return nil
}

func parses(certificates []byte) bool {
	_, err := cert.ParseCertsPEM(certificates)
	return err == nil
}

// damagedRoots lists what cannot be made anew, and has to come from a backup.
func (t tree) damagedRoots(controlPlane bool) (paths []string) {
	if !controlPlane {
		if !parses(t[clusterCA.cert()]) {
			paths = append(paths, clusterCA.cert())
		}
		return paths
	}
	for _, r := range t.roots() {
		if r.err != nil {
			paths = append(paths, r.public, r.private)
		}
	}
	if _, err := t.encryptionKeys(); err != nil {
		paths = append(paths, encryptionFile)
	}
	return paths
}

func copyOf(path string) string { return filepath.Join(copyDir, filepath.Base(path)) }

// keepCopies saves copies of the files that may still parse when truncated, for cutShort to compare.
func (t tree) keepCopies() (err error) {
	for path, data := range t {
		if filepath.Dir(path) == manifestDir || path == kubeletConfig || path == kubeletConf {
			err = errors.Join(err, durable.WriteFile(copyOf(path), data, 0o600))
		}
	}
	return err
}

// keepEdits puts aside what an operator has changed by hand in a file that is about to be replaced.
func (t tree) keepEdits() (err error) {
	dir := layout.Aside(time.Now(), "edits")
	for path, data := range t {
		files := readTree(path, copyOf(path))
		if have, was := files[path], files[copyOf(path)]; have != nil && was != nil && !bytes.Equal(have, was) && !bytes.Equal(have, data) {
			err = errors.Join(err, durable.MkdirAll(dir, 0o700), durable.WriteFile(filepath.Join(dir, path), have, 0o600))
		}
	}
	return err
}

// cutShort reports whether a file is empty or truncated, as opposed to edited by an operator.
func cutShort(path string) bool {
	files := readTree(path, copyOf(path))
	have, whole := bytes.TrimRight(files[path], "\x00\n"), bytes.TrimRight(files[copyOf(path)], "\n")
	return len(have) == 0 || len(have) < len(whole) && bytes.HasPrefix(whole, have)
}

// StrayManifests implements [distro.StaticPodOwner].
func (d Driver) StrayManifests(node distro.Node) []string {
	return slices.DeleteFunc(d.Traces(node.Config).Own, func(path string) bool {
		m, err := parseManifest(readTree(path)[path])
		return err != nil || m.Namespace != systemNamespace || !slices.ContainsFunc(podsOf(node), func(pod staticPod) bool { return pod.name == m.Name })
	})
}
