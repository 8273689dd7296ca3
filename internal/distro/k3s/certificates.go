package k3s

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/kubetend/kubetend/internal/base/durable"
	"github.com/kubetend/kubetend/internal/base/pki"
	"github.com/kubetend/kubetend/internal/distro"
	"github.com/kubetend/kubetend/internal/host"
)

// certificatesIn lists the key pairs in the folders. A few certificates have no key.
func certificatesIn(dirs ...string) (pairs []keyPair) {
	for _, dir := range dirs {
		paths, _ := filepath.Glob(dir + "/*.crt") // The pattern is valid.
		for _, path := range paths {
			pairs = append(pairs, keyPair(strings.TrimSuffix(path, ".crt")))
		}
	}
	return pairs
}

func serverCertificates() []keyPair {
	return certificatesIn(tlsDir, tlsDir+"/etcd", tlsDir+"/kube-controller-manager", tlsDir+"/kube-scheduler")
}

// Certificates implements [distro.Driver].
func (Driver) Certificates(node distro.Node) (uses []pki.Use) {
	at := func(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }
	own, cfg := node.Addresses[0].String(), node.Config
	served := map[keyPair]string{
		agentDir + "/serving-kubelet":      at(own, portOf(cfg.Components.Kubelet, "port", 10250)),
		tlsDir + "/serving-kube-apiserver": at(loopback(cfg), cfg.API.Port+1),
	}
	if node.Cluster.Replicated {
		served[tlsDir+"/etcd/server-client"], served[tlsDir+"/etcd/peer-server-client"] = at(own, etcdClientPort), at(own, etcdPeerPort)
	}
	for _, pair := range append(serverCertificates(), certificatesIn(agentDir)...) {
		uses = append(uses, pki.Use{Path: pair.cert(), Address: served[pair]})
	}
	if !cfg.Role.Votes() {
		return uses
	}
	// The certificate that clients see is kept in a Secret.
	return append(uses, pki.Use{Path: adminConfig}, pki.Use{Address: node.LocalAPI(), Rotates: true})
}

// removeLeaves deletes a server's leaf certificates, so that the next start reissues them. Unlike
// 'k3s certificate rotate', it leaves no copy of the CA keys. An agent's are reissued at every
// start.
func removeLeaves() (err error) {
	for _, pair := range serverCertificates() {
		if chain, unreadable := cert.CertsFromFile(pair.cert()); unreadable == nil && !chain[0].IsCA {
			err = errors.Join(err, durable.Remove(pair.cert()), durable.Remove(pair.key()))
		}
	}
	return errors.Join(err, durable.WriteFile(tlsDir+"/dynamic-cert-regenerate", nil, 0o600))
}

// damagedCertificates lists a server's files that k3s cannot use, or has not rewritten. Once they
// are deleted, k3s recreates them, and takes the CAs from the datastore.
func damagedCertificates() (paths []string) {
	pairs := serverCertificates()
	// kubetend needs these CAs to reach the API, but a running k3s does not notice that they are missing.
	for _, ca := range []keyPair{serverCA, clientCA} {
		if !slices.Contains(pairs, ca) {
			pairs = append(pairs, ca)
		}
	}
	for _, pair := range pairs {
		_, err := tls.LoadX509KeyPair(pair.cert(), pair.key())
		if !host.Exists(pair.key()) {
			_, err = cert.CertsFromFile(pair.cert())
		}
		if err != nil {
			paths = append(paths, pair.cert(), pair.key())
		}
	}
	for _, path := range []string{tlsDir + "/service.key", tlsDir + "/service.current.key"} {
		if _, err := keyutil.PrivateKeyFromFile(path); err != nil && host.Exists(path) {
			paths = append(paths, path)
		}
	}
	if path := credDir + "/encryption-config.json"; host.Exists(path) && !json.Valid([]byte(read(path))) {
		paths = append(paths, path)
	}
	data, _ := os.ReadFile(adminConfig) // A missing file fails to parse below.
	k, err := pki.ParseKubeconfig(data)
	if err == nil {
		_, err = tls.X509KeyPair(k.Pair().Cert, k.Pair().Key)
	}
	if err != nil {
		paths = append(paths, adminConfig)
	}
	return paths
}
