// Package pki judges certificates and kubeconfigs. It issues only those that
// serve until the distribution has made its own.
package pki

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

// Pair is a certificate and its key, as PEM.
type Pair struct{ Cert, Key []byte }

// Verify returns the pair if its halves belong together, it is valid now, and
// the CA signed it.
func (p Pair) Verify(caPEM []byte) (tls.Certificate, error) {
	pair, err := tls.X509KeyPair(p.Cert, p.Key)
	if err != nil {
		return tls.Certificate{}, err
	}
	roots, err := cert.NewPoolFromBytes(caPEM)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("read the CA: %w", err)
	}
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
	return pair, err
}

// Serves reports whether p is sound and says all that a newly issued pair says,
// so that replacing it would gain nothing.
func (p Pair) Serves(issued Pair, caPEM []byte) bool {
	have, err := p.Verify(caPEM)
	if err != nil {
		return false
	}
	want, err := issued.Verify(caPEM)
	if err != nil {
		return false
	}
	a, b := have.Leaf, want.Leaf
	return a.Subject.String() == b.Subject.String() &&
		slices.Equal(a.DNSNames, b.DNSNames) &&
		slices.EqualFunc(a.IPAddresses, b.IPAddresses, net.IP.Equal) &&
		slices.Equal(a.ExtKeyUsage, b.ExtKeyUsage) &&
		(a.NotAfter.Sub(a.NotBefore)-b.NotAfter.Sub(b.NotBefore)).Abs() < time.Minute
}

// ClientTLS returns a TLS config that presents the pair and trusts only the CA.
func (p Pair) ClientTLS(caPEM []byte) (*tls.Config, error) {
	pair, err := p.Verify(caPEM)
	if err != nil {
		return nil, err
	}
	roots, err := cert.NewPoolFromBytes(caPEM)
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: roots, MinVersion: tls.VersionTLS12}, err
}

// Kubeconfig is a kubeconfig with its current context picked out. Cluster and
// User point into Config.
type Kubeconfig struct {
	Config  *clientcmdapi.Config
	Cluster *clientcmdapi.Cluster
	User    *clientcmdapi.AuthInfo
}

// ParseKubeconfig reads a kubeconfig that has a complete current context.
func ParseKubeconfig(data []byte) (Kubeconfig, error) {
	config, err := clientcmd.Load(data)
	if err != nil {
		// The parser's own message could quote a key.
		return Kubeconfig{}, errors.New("not a kubeconfig")
	}
	if current := config.Contexts[config.CurrentContext]; current != nil {
		k := Kubeconfig{config, config.Clusters[current.Cluster], config.AuthInfos[current.AuthInfo]}
		if k.Cluster != nil && k.User != nil {
			return k, nil
		}
	}
	return Kubeconfig{}, errors.New("the kubeconfig has no complete current context")
}

// Pair returns the user's embedded certificate and key.
func (k Kubeconfig) Pair() Pair {
	return Pair{k.User.ClientCertificateData, k.User.ClientKeyData}
}

// Marshal returns the kubeconfig as YAML.
func (k Kubeconfig) Marshal() ([]byte, error) { return clientcmd.Write(*k.Config) }
