package kubeadm

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"os"
	"slices"

	"k8s.io/client-go/util/keyutil"

	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/base/problem"
	"github.com/kubetend/kubetend/internal/distro"
)

// tree holds files by their path on the node.
type tree map[string][]byte

// credentialFiles lists all that kubeadm and kubetend keep in pkiDir. Operators
// put files of their own there too.
func credentialFiles() []string {
	paths := irreplaceable()
	for _, l := range leaves() {
		paths = append(paths, l.cert(), l.key())
	}
	return paths
}

// readLive returns the credentials in use. A file that cannot be read is
// treated like a damaged one.
func readLive() tree {
	return readTree(slices.Concat(credentialFiles(), kubeconfigs(), []string{kubeletConf, kubeletClientCert})...)
}

func readTree(paths ...string) tree {
	t := tree{}
	for _, path := range paths {
		if data, err := os.ReadFile(path); err == nil {
			t[path] = data
		}
	}
	return t
}

func (t tree) pair(k keyPair) pki.Pair { return pki.Pair{Cert: t[k.cert()], Key: t[k.key()]} }

// kubeletPair is kubelet's client certificate, which shares a file with its key.
func (t tree) kubeletPair() pki.Pair {
	return pki.Pair{Cert: t[kubeletClientCert], Key: t[kubeletClientCert]}
}

// root is a CA or the service account key, and what is wrong with it.
type root struct {
	public, private string
	err             error
}

func (t tree) roots() (roots []root) {
	for _, ca := range authorities() {
		_, err := tls.X509KeyPair(t[ca.cert()], t[ca.key()])
		roots = append(roots, root{ca.cert(), ca.key(), err})
	}
	_, err := keyutil.ParsePrivateKeyPEM(t[serviceAccountKey])
	if err == nil {
		_, err = keyutil.ParsePublicKeysPEM(t[serviceAccountPublic])
	}
	return append(roots, root{serviceAccountPublic, serviceAccountKey, err})
}

// rootsOfTrust returns the valid CAs and service account key. Once a cluster depends on them, damage
// is an error, because regenerating them would lock out every client.
func (t tree) rootsOfTrust(inUse bool) (tree, error) {
	sound := tree{}
	for _, r := range t.roots() {
		switch {
		case r.err == nil:
			sound[r.public], sound[r.private] = t[r.public], t[r.private]
		case inUse:
			return nil, &problem.Problem{
				Code: distro.CodeAuthority, Severity: problem.Error,
				Message:  fmt.Sprintf("%s or %s is missing or damaged", r.public, r.private),
				Evidence: r.err.Error(),
				Remedy:   "its copy in " + keyCopyDir + " is gone too; copy both from another control plane, or put a backup that is not encrypted in the folder of backups; kubetend never makes them anew",
			}
		}
	}
	return sound, nil
}

// keepCredentials keeps each live certificate that covers all that the new one does, so that
// rendering again causes no needless restart.
func (t tree) keepCredentials(live tree) error {
	for _, l := range leaves() {
		if live.pair(l.keyPair).Serves(t.pair(l.keyPair), t[l.ca.cert()]) {
			t[l.cert()], t[l.key()] = live[l.cert()], live[l.key()]
		}
	}
	for _, path := range kubeconfigs() {
		issued, err := pki.ParseKubeconfig(t[path])
		if err != nil {
			return fmt.Errorf("read kubeadm's %s: %w", path, err)
		}
		old, err := pki.ParseKubeconfig(live[path])
		if err != nil || !old.Pair().Serves(issued.Pair(), t[clusterCA.cert()]) {
			continue
		}
		*issued.User = *old.User
		if t[path], err = issued.Marshal(); err != nil {
			return err
		}
	}
	return t.handOverKubeletCert(live)
}

// handOverKubeletCert moves kubelet's certificate out of its kubeconfig into
// the file that kubelet rotates, as kubeadm's kubelet-finalize phase would.
func (t tree) handOverKubeletCert(live tree) error {
	issued, err := pki.ParseKubeconfig(t[kubeletConf])
	if err != nil {
		return fmt.Errorf("read kubeadm's %s: %w", kubeletConf, err)
	}
	if _, err := live.kubeletPair().Verify(t[clusterCA.cert()]); err != nil {
		t[kubeletClientCert] = slices.Concat(issued.User.ClientCertificateData, issued.User.ClientKeyData)
	}
	issued.User.ClientCertificateData, issued.User.ClientKeyData = nil, nil
	issued.User.ClientCertificate, issued.User.ClientKey = kubeletClientCert, kubeletClientCert
	t[kubeletConf], err = issued.Marshal()
	return err
}

// untrusted lists the credentials that are missing, expired or not made by the
// current CAs.
func (t tree) untrusted(controlPlane bool) []string {
	pairs, configs := leaves(), kubeconfigs()
	if !controlPlane {
		pairs, configs = nil, nil
	}
	var paths []string
	for _, l := range pairs {
		if _, err := t.pair(l.keyPair).Verify(t[l.ca.cert()]); err != nil {
			paths = append(paths, l.cert(), l.key())
		}
	}
	ca := t[clusterCA.cert()]
	for _, path := range append(configs, kubeletConf) {
		k, err := pki.ParseKubeconfig(t[path])
		if err == nil && path != kubeletConf {
			_, err = k.Pair().Verify(ca)
		}
		// Operators are told to move super-admin.conf off the node.
		removed := path == superAdminConf && t[path] == nil
		if !removed && (err != nil || !bytes.Contains(ca, bytes.TrimSpace(k.Cluster.CertificateAuthorityData))) {
			paths = append(paths, path)
		}
	}
	if _, err := t.kubeletPair().Verify(ca); err != nil {
		paths = append(paths, kubeletClientCert)
	}
	return paths
}
