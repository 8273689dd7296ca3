package kubeadm

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"strconv"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/token"
	"github.com/kubetend/kubetend/internal/cluster"
	"github.com/kubetend/kubetend/internal/cluster/kube"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// Keys implements [distro.Driver].
func (Driver) Keys() (distro.Keys, error) {
	live := readLive()
	roots, err := live.rootsOfTrust(true)
	if err != nil {
		return nil, err
	}
	_, err = live.encryptionKeys()
	roots[encryptionFile] = live[encryptionFile]
	// Without an operator's own file, a backup's Secrets could not be read.
	if m, damaged := liveManifest(apiServer); damaged == nil {
		maps.Copy(roots, readTree(m.flag(encryptionFlag)))
	}
	return distro.Keys(roots), err
}

// irreplaceable lists the files that cannot be made anew.
func irreplaceable() []string {
	paths := []string{serviceAccountKey, serviceAccountPublic, encryptionFile}
	for _, ca := range authorities() {
		paths = append(paths, ca.cert(), ca.key())
	}
	return paths
}

// keepKeyCopies saves copies of the irreplaceable files that are valid.
func (t tree) keepKeyCopies() (err error) {
	damaged := t.damagedRoots(true)
	for _, path := range irreplaceable() {
		if !slices.Contains(damaged, path) {
			err = errors.Join(err, durable.MkdirAll(keyCopyDir, 0o700), durable.WriteFile(keyCopyDir+path, t[path], 0o600))
		}
	}
	return err
}

// takeKeyCopies replaces damaged irreplaceable files with their copies.
func (t tree) takeKeyCopies() {
	for _, path := range t.damagedRoots(true) {
		if data, err := os.ReadFile(keyCopyDir + path); err == nil {
			t[path] = data
		}
	}
}

// Enroll implements [distro.Driver].
func (Driver) Enroll(ctx context.Context, node distro.Node, t token.Token, api *kube.Connection) (distro.Keys, error) {
	switch {
	case t.Kind == token.Founder:
		return distro.Keys{clusterCA.cert(): t.CAPEM(), clusterCA.key(): t.CAKeyPEM()}, nil
	case node.Config.Role.Votes():
		return cluster.Keys(ctx, api, t.Grant)
	}
	pair, err := requestKubeletCert(ctx, api, node.Config.Name)
	return distro.Keys{clusterCA.cert(): t.CAPEM(), kubeletClientCert: pair}, err
}

// Certificates implements [distro.Driver].
func (d Driver) Certificates(node distro.Node) []pki.Use {
	uses := []pki.Use{
		{Path: clusterCA.cert()}, {Path: kubeletClientCert, Rotates: true},
	}
	// With serverTLSBootstrap, kubelet has its serving certificate signed.
	serving := pki.Use{Path: kubeletPKI + "/kubelet-server-current.pem", Rotates: true}
	if !host.Exists(serving.Path) {
		serving = pki.Use{Path: kubeletServerPair.cert()}
	}
	serving.Address = net.JoinHostPort(node.Addresses[0].String(), strconv.Itoa(kubeletListeners(node.Config).Port))
	if uses = append(uses, serving); !node.Config.Role.Votes() {
		return uses
	}
	member := d.Datastore(node)
	served := map[keyPair]string{apiServerPair: node.LocalAPI(), etcdServerPair: firstURL(member.Local).Host, etcdPeerPair: firstURL(member.PeerURL).Host}
	uses = append(uses, pki.Use{Path: frontProxyCA.cert()}, pki.Use{Path: etcdCA.cert()})
	for _, l := range leaves() {
		uses = append(uses, pki.Use{Path: l.cert(), Address: served[l.keyPair]})
	}
	for _, path := range kubeconfigs() {
		uses = append(uses, pki.Use{Path: path})
	}
	return uses
}
