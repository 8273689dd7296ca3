package token

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"time"

	"k8s.io/client-go/util/cert"
)

// Set is the tokens of a cluster that does not exist yet.
type Set struct{ Founder, ControlPlane, Worker Token }

// Generate makes a new cluster's CA and tokens. It needs no network.
func Generate(endpoints []string, expires time.Time) (Set, error) {
	// An elliptic key keeps the tokens short.
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Set{}, fmt.Errorf("make the CA's key: %w", err)
	}
	// The nodes' clocks may be behind this machine's.
	ca, err := cert.NewSelfSignedCACert(cert.Config{CommonName: "kubernetes", NotBefore: time.Now().Add(-24 * time.Hour)}, key)
	if err != nil {
		return Set{}, fmt.Errorf("make the CA: %w", err)
	}
	id := NewID()
	issue := func(kind Kind) Token {
		return Token{Cluster: id, Endpoints: endpoints, CA: ca.Raw, Grant: NewGrant(kind, expires), Early: true}
	}
	set := Set{issue(Founder), issue(ControlPlane), issue(Worker)}
	set.Founder.Grants = []Grant{set.ControlPlane.Grant, set.Worker.Grant}
	if set.Founder.CAKey, err = x509.MarshalPKCS8PrivateKey(key); err != nil {
		return Set{}, fmt.Errorf("encode the CA's key: %w", err)
	}
	return set, set.Founder.check()
}
